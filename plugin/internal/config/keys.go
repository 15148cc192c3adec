package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// key is one key of a JSON object that is read into a T. It is the only place that says how the key is read, described
// in a schema, documented and offered in a form.
type key[T any] struct {
	name  string
	value binding[T]
	// fallback is the default, as the manual words it.
	fallback, doc string
	// label and input describe the form field. A key without an input is not offered.
	label, input string
}

// binding stores a key's value in a T.
type binding[T any] struct {
	// accepts is for the manual.
	accepts string
	schema  Node
	// read names the key as path in its errors.
	read func(target *T, path string, value gjson.Result) error
}

// valueType is a kind of value that keys can have.
type valueType[V any] struct {
	accepts string
	schema  Node
	parse   func(path string, value gjson.Result) (V, error)
}

// into binds a type to the member of T that field points at.
func into[T, V any](field func(*T) *V, kind valueType[V]) binding[T] {
	return binding[T]{kind.accepts, kind.schema, func(target *T, path string, value gjson.Result) (err error) {
		*field(target), err = kind.parse(path, value)
		return err
	}}
}

// table is the keys of one object. A key of a nested object may have that object's name and a dot before its own.
type table[T any] []key[T]

func (t table[T]) names() []string {
	names := make([]string, len(t))
	for i, k := range t {
		names[i] = k.name
	}
	return names
}

// read takes an object whose keys must all be known, because a misspelt one would silently confine less. path names the
// object, and is empty for a whole file. read returns the keys that have a value.
func (t table[T]) read(
	target *T, path string, object gjson.Result, isAbsent func(gjson.Result) bool,
) (set []string, err error) {
	prefix, names := strings.TrimPrefix(path+".", "."), t.names()
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], prefix)
	}
	seen := map[string]bool{}
	for typed, value := range object.ForEach {
		name := agentconfig.Spelling(typed.Str, names)
		switch {
		case path == "" && typed.Str == "$schema":
		case name == "":
			return nil,
				fmt.Errorf("%s has the %w; it takes %s", cmp.Or(path, "it"), unknownKey(typed.Str, names),
					strings.Join(names, ", "))
		case seen[name]:
			return nil, fmt.Errorf("%s is set twice; keep one", prefix+name)
		case !isAbsent(value):
			if err := t[slices.Index(names, name)].value.read(target, prefix+name, value); err != nil {
				return nil, err
			}
			set = append(set, name)
		}
		seen[name] = true
	}
	return set, nil
}

// object binds the table to a key whose value is an object. wanted completes "it must be ...".
func (t table[T]) object(name, wanted string) binding[T] {
	return binding[T]{
		"object",
		objectOf(t.properties(name + ".")),
		func(target *T, path string, value gjson.Result) error {
			if !value.IsObject() {
				return wrong(path, value, wanted)
			}
			_, err := t.read(target, path, value, isBlank)
			return err
		},
	}
}

// properties describes the keys for a schema, without the prefix in their names.
func (t table[T]) properties(prefix string) map[string]Node {
	all := map[string]Node{}
	for _, k := range t {
		schema := k.value.schema
		if k.doc != "" {
			schema = schema.with("description", k.doc)
		}
		all[strings.TrimPrefix(k.name, prefix)] = schema
	}
	return all
}

// unknownKey names the nearest known key, if one is near.
func unknownKey(key string, known []string) error {
	return fmt.Errorf("unknown key %q%s", key, agentconfig.Suggestion(key, known))
}
