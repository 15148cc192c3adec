// Package schema has the pieces of the JSON Schemas that editors use. Those describe the plain spelling of a file; its
// parser takes more, such as a number in quotes.
package schema

import "maps"

// Node is a JSON Schema.
type Node map[string]any

// Of is a value of one of the JSON types.
func Of(types ...string) Node { return Node{"type": types} }

// Enum is one of the words.
func Enum(words ...string) Node { return Node{"enum": words} }

// List is an array.
func List(item Node) Node { return Node{"type": "array", "items": item} }

// Either is any of the choices.
func Either(choices ...Node) Node { return Node{"anyOf": choices} }

// Object has no other keys.
func Object(properties map[string]Node) Node {
	return Node{"type": "object", "properties": properties, "additionalProperties": false}
}

// With returns a copy that has one more keyword.
func (n Node) With(keyword string, value any) Node {
	more := maps.Clone(n)
	more[keyword] = value
	return more
}

// About adds what an editor shows.
func (n Node) About(text string) Node { return n.With("description", text) }

// File makes it a whole document.
func (n Node) File(title string) Node {
	return n.With("$schema", "http://json-schema.org/draft-07/schema#").With("title", title)
}
