package config

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const maxEndpoints = 1000

// Network is "all", "none" (the zero value) or a list.
type Network struct {
	All  bool
	List []spec.Endpoint
}

// DefaultNetwork is TCP to any other machine.
var DefaultNetwork = Network{List: []spec.Endpoint{spec.AnyEndpoint}}

func (n Network) String() string {
	switch {
	case n.All:
		return `"all"`
	case n.List == nil:
		return `"none"`
	default:
		return spec.EndpointsText(n.List)
	}
}

var networkType = valueType[*Network]{
	"`\"all\"`, `\"none\"` or a list",
	eitherOf(listOf(typeOf("string", "integer")), textSchema.with("examples", []string{"all", "none"})),
	network,
}

func network(key string, value gjson.Result) (*Network, error) {
	text := strings.ToLower(strings.TrimSpace(value.Str))
	if text == "all" || text == "none" {
		return &Network{All: text == "all"}, nil
	}
	const wanted = `"all", "none" or a list of "*", ports from 1 to 65535, "host:port", "*.domain:port" and "address:port"`
	var items []gjson.Result
	if value.IsArray() {
		items = value.Array()
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		items = append(items, gjson.Result{Type: gjson.String, Str: word})
	}
	if items == nil && !value.IsArray() {
		return nil, wrong(key, value, wanted)
	}
	list, hosts := []spec.Endpoint{}, 0
	for _, item := range items {
		if port, err := whole(key, item, 1, math.MaxUint16); err == nil {
			list = append(list, spec.Endpoint{Port: uint16(port)})
			continue
		}
		entry, err := spec.ParseEndpoint(strings.TrimSpace(item.String()))
		if err != nil {
			return nil, fmt.Errorf("%s has %q, which %w; it must be %s", key, item.String(), err, wanted)
		}
		list, hosts = append(list, entry), hosts+1
		if hosts > maxEndpoints {
			return nil, fmt.Errorf("%s names more than %d hosts; use *.domain:port", key, maxEndpoints)
		}
	}
	return &Network{List: list}, nil
}

const maxOrigins = 100

// Secrets has, for each variable that a command is not to hold, the origins that get its value.
type Secrets map[string][]spec.Origin

var secretsType = valueType[Secrets]{
	"object of origin lists",
	eitherOf(typeOf("object").with("additionalProperties", textsSchema), textSchema),
	secrets,
}

// secrets reads an object, or the text of a form with a variable and its origins on each line.
func secrets(key string, value gjson.Result) (Secrets, error) {
	var entries [][]string
	switch text := strings.TrimSpace(value.Str); {
	case value.IsObject():
		for name, origins := range value.ForEach {
			entry := []string{name.Str}
			for _, origin := range origins.Array() {
				entry = append(entry, origin.String())
			}
			entries = append(entries, entry)
		}
	case strings.HasPrefix(text, "{") && gjson.Valid(text):
		return secrets(key, gjson.Parse(text))
	case value.Type == gjson.String:
		for line := range strings.Lines(text) {
			words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n,=", r) })
			if len(words) > 0 {
				entries = append(entries, append([]string{strings.TrimSuffix(words[0], ":")}, words[1:]...))
			}
		}
	default:
		return nil, errors.New(key + ` must be like {"API_KEY": ["https://api.example.com"]}`)
	}
	// No error quotes an entry, in case the key itself was typed there.
	all, count := Secrets{}, 0
	for i, entry := range entries {
		name := entry[0]
		if _, isRepeated := all[name]; isRepeated || name == "" || len(entry) == 1 {
			return nil,
				fmt.Errorf(
					"entry %d of %s must have a variable of its own, and at least one origin such as https://api.example.com", i+1,
					key)
		}
		for _, text := range entry[1:] {
			origin, err := spec.ParseOrigin(strings.TrimSpace(text))
			if err != nil {
				return nil, fmt.Errorf("an origin of %s in %s %w; write it as https://api.example.com", name, key, err)
			}
			all[name], count = append(all[name], origin), count+1
			if count > maxOrigins {
				return nil, fmt.Errorf("%s has more than %d origins", key, maxOrigins)
			}
		}
	}
	return all, nil
}
