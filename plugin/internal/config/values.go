package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/tidwall/gjson"
)

// forever caps durations, so that adding two cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

// isBlank reports whether a value counts as absent. Forms save an empty input as "" or null.
func isBlank(value gjson.Result) bool {
	return value.Type == gjson.Null || value.Type == gjson.String && value.Str == ""
}

func wrong(key string, value gjson.Result, wanted string) error {
	return fmt.Errorf("%s is %s, but must be %s", key, value.Raw, wanted)
}

var (
	textSchema   = typeOf("string")
	textsSchema  = eitherOf(listOf(textSchema), textSchema)
	scalarSchema = typeOf("string", "number", "boolean")
)

// The types of value that are not particular to one key.
var (
	textType    = valueType[string]{"string", textSchema, plainText}
	anyTextType = valueType[string]{"string", textSchema, anyText}
	pathType    = valueType[string]{"path", textSchema, plainText}
	booleanType = valueType[bool]{"boolean", typeOf("boolean"), boolean}
	secondsType = valueType[time.Duration]{"seconds", typeOf("number").with("minimum", 0), seconds}
	wordsType   = valueType[[]string]{"array or string", eitherOf(listOf(scalarSchema), textSchema), words}
	pathsType   = valueType[[]string]{"list of paths", textsSchema, list}
	globsType   = valueType[[]string]{"list of paths or globs", textsSchema, list}
)

// wholeType is a whole number within bounds.
func wholeType(least, most int) valueType[int] {
	schema := typeOf("integer").with("minimum", least).with("maximum", most)
	return valueType[int]{fmt.Sprint(least, " to ", most), schema, func(key string, value gjson.Result) (int, error) {
		return whole(key, value, least, most)
	}}
}

// choiceType is one of some words, in any letter case.
func choiceType[V ~string](accepts string, choices ...V) valueType[V] {
	wanted := strings.ReplaceAll(accepts, "`", "")
	if len(choices) > 2 {
		wanted = "one of " + strings.Join(strings.Fields(strings.Trim(fmt.Sprint(choices), "[]")), ", ")
	}
	return valueType[V]{accepts, enumOf(choices...), func(key string, value gjson.Result) (V, error) {
		if choice := V(strings.ToLower(strings.TrimSpace(value.Str))); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", wrong(key, value, wanted)
	}}
}

func anyText(key string, value gjson.Result) (string, error) {
	if value.Type != gjson.String {
		return "", wrong(key, value, "a string")
	}
	return value.Str, nil
}

// plainText reads a string that the operating system can take.
func plainText(key string, value gjson.Result) (string, error) {
	if strings.ContainsRune(value.Str, 0) {
		return "", fmt.Errorf("%s holds a NUL character, which cannot be passed to a process", key)
	}
	return anyText(key, value)
}

// scalar reads a string, or a number or boolean as it was typed.
func scalar(key string, value gjson.Result) (string, error) {
	switch value.Type {
	case gjson.String:
		return plainText(key, value)
	case gjson.Number, gjson.True, gjson.False:
		return value.Raw, nil
	default:
		return "", wrong(key, value, "a string, number or boolean")
	}
}

func boolean(key string, value gjson.Result) (bool, error) {
	if text := strings.ToLower(value.String()); text == "true" || text == "false" {
		return text == "true", nil
	}
	return false, wrong(key, value, "true or false")
}

var shellType = valueType[Shell]{
	"boolean or name",
	eitherOf(booleanType.schema, enumOf(ShellSh, ShellBash, ShellPwsh, ShellCmd)),
	shell,
}

func shell(key string, value gjson.Result) (Shell, error) {
	switch name := Shell(strings.ToLower(value.String())); name {
	case "false":
		return NoShell, nil
	case "true":
		return ShellSh, nil
	case ShellSh, ShellBash, ShellPwsh, ShellCmd:
		return name, nil
	}
	return NoShell, wrong(key, value, `true or false, "bash", or on Windows "pwsh" or "cmd"`)
}

// number reads a finite number or a string that holds one.
func number(value gjson.Result) (float64, bool) {
	if value.Type == gjson.Number {
		return min(value.Num, math.MaxFloat64), true
	}
	parsed, err := strconv.ParseFloat(strings.TrimSpace(value.Str), 64)
	return parsed, err == nil && !math.IsNaN(parsed) && !math.IsInf(parsed, 0)
}

// seconds reads a duration.
func seconds(key string, value gjson.Result) (time.Duration, error) {
	seconds, ok := number(value)
	if !ok || seconds < 0 {
		return 0, wrong(key, value, "a number of seconds, 0 or more")
	}
	// Rounding up keeps a tiny timeout from becoming none.
	return time.Duration(math.Ceil(min(seconds, forever.Seconds()) * float64(time.Second))), nil
}

// whole reads a whole number within bounds.
func whole(key string, value gjson.Result, least, most int) (int, error) {
	n, ok := number(value)
	if !ok || n != math.Trunc(n) || n < float64(least) || n > float64(most) {
		return 0, wrong(key, value, fmt.Sprintf("a whole number from %d to %d", least, most))
	}
	return int(n), nil
}

func each[T any](key string, value gjson.Result, parse func(string, gjson.Result) (T, error)) ([]T, error) {
	items := []T{}
	for _, element := range value.ForEach {
		item, err := parse(fmt.Sprintf("%s[%d]", key, len(items)), element)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// list reads an array of non-empty strings, or the text of a form with one on each line. It never returns nil.
func list(key string, value gjson.Result) ([]string, error) {
	if value.IsArray() {
		return each(key, value, func(key string, item gjson.Result) (string, error) {
			if isBlank(item) {
				return "", wrong(key, item, "a non-empty string")
			}
			return plainText(key, item)
		})
	}
	text, err := plainText(key, value)
	if err != nil {
		return nil, wrong(key, value, "a list of strings")
	}
	items := []string{}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" {
			items = append(items, line)
		}
	}
	return items, nil
}

func words(key string, value gjson.Result) ([]string, error) {
	if value.IsArray() {
		return each(key, value, scalar)
	}
	if value.Type != gjson.String {
		return nil, wrong(key, value, "an array or a string")
	}
	text, err := plainText(key, value)
	if err != nil {
		return nil, err
	}
	text = strings.ReplaceAll(text, "\r\n", "\n")
	if runtime.GOOS == "windows" {
		// There a backslash parts a path, and escapes only a quote. NUL stands in for it, since Text has refused that.
		text = strings.NewReplacer(`\"`, `\"`, `\`, "\x00").Replace(text)
	}
	split, err := shellquote.Split(text)
	for i := range split {
		split[i] = strings.ReplaceAll(split[i], "\x00", `\`)
	}
	if err != nil {
		return nil,
			fmt.Errorf("%s cannot be split into words (%s); close the quote, or use an array", key, strings.ToLower(err.Error()))
	}
	return split, nil
}

var signalType = valueType[string]{"signal name", textSchema.with("examples", []string{"SIGINT"}), stopSignal}

func stopSignal(key string, value gjson.Result) (string, error) {
	names := []string{"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"}
	if name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(value.Str)), "SIG"); slices.Contains(names,
		name) {
		return name, nil
	}
	return "", wrong(key, value, "one of "+strings.Join(names, ", "))
}

var envSchema = typeOf("object").with("additionalProperties", eitherOf(scalarSchema,
	typeOf("object").with("required", []string{"type"}).
		with("properties", map[string]Node{"type": enumOf("plain", "secret_ref"), "secretId": textSchema})))

// variables reads env. Its errors never quote a value, which may be a secret.
func variables(key string, value gjson.Result) (map[string]string, error) {
	if !value.IsObject() {
		return map[string]string{}, errors.New(`env is not an object, but must be one such as {"NAME": "value"}`)
	}
	env := map[string]string{}
	var firstErr error
	for name, binding := range value.ForEach {
		text, err := variable(key+"."+name.Str, binding)
		if _, repeated := env[name.Str]; repeated {
			err = fmt.Errorf("env.%s is set twice; keep one", name.Str)
		}
		if name.Str == "" || strings.ContainsAny(name.Str, "=\x00") {
			err = errors.New(`env has a name that is empty or holds "=" or NUL; write {"NAME": "value"}`)
		}
		env[name.Str] = text
		firstErr = cmp.Or(firstErr, err)
	}
	return env, firstErr
}

func variable(key string, binding gjson.Result) (string, error) {
	if binding.IsObject() {
		switch kind := binding.Get("type").Str; {
		case kind == "plain":
			binding = binding.Get("value")
		case strings.HasSuffix(kind, "secret_ref"):
			return "",
				fmt.Errorf("%s is a %s that the host did not resolve; give the host its secret, or use a plain value", key, kind)
		}
	}
	found := ""
	switch {
	case binding.IsArray():
		found = "an array"
	case binding.IsObject():
		found = "an object of no known type"
	case binding.Type == gjson.Null:
		found = "null"
	default:
		return scalar(key, binding)
	}
	return "",
		fmt.Errorf(
			`%s is %s, but must be a string, number, boolean, {"type":"plain","value":...} or {"type":"secret_ref","secretId":...}`,
			key,
			found,
		)
}

// Inheritance is which of the host's variables pass: all, or the basic ones and those that match a glob.
type Inheritance struct {
	All   bool
	Globs []string
}

var inheritanceType = valueType[*Inheritance]{"boolean or list", eitherOf(booleanType.schema, textsSchema), inheritance}

func inheritance(key string, value gjson.Result) (*Inheritance, error) {
	if !value.IsArray() {
		all, err := boolean(key, value)
		if err != nil {
			err = wrong(key, value, "true, false or an array of names and globs")
		}
		return &Inheritance{All: all}, err
	}
	globs, err := list(key, value)
	for _, glob := range globs {
		if _, malformed := path.Match(glob, ""); malformed != nil {
			err = fmt.Errorf("%s has the malformed glob %q", key, glob)
		}
	}
	return &Inheritance{Globs: globs}, err
}
