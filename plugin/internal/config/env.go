package config

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tidwall/gjson"
)

var envSchema = typeOf("object").with("additionalProperties", eitherOf(scalarSchema,
	typeOf("object").with("required", []string{"type"}).with("properties", map[string]Node{"type": enumOf("plain", "secret_ref"), "secretId": textSchema})))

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
			return "", fmt.Errorf("%s is a %s that the host did not resolve; give the host its secret, or use a plain value", key, kind)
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
	return "", fmt.Errorf(`%s is %s, but must be a string, number, boolean, {"type":"plain","value":...} or {"type":"secret_ref","secretId":...}`, key, found)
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
