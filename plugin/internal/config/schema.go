package config

import "maps"

// Node is a JSON Schema, for editors. It describes the plain spelling of a file. The parser takes more, such as a
// number in quotes.
type Node map[string]any

func typeOf(types ...string) Node { return Node{"type": types} }

func enumOf[V ~string](words ...V) Node { return Node{"enum": words} }

func listOf(item Node) Node { return Node{"type": "array", "items": item} }

func eitherOf(choices ...Node) Node { return Node{"anyOf": choices} }

// objectOf describes an object that has no other keys.
func objectOf(properties map[string]Node) Node {
	return Node{"type": "object", "properties": properties, "additionalProperties": false}
}

// with returns a copy that has one more keyword.
func (n Node) with(keyword string, value any) Node {
	more := maps.Clone(n)
	more[keyword] = value
	return more
}

// Schemas describes the files that users write, each under the name that it is published by.
func Schemas() map[string]Node {
	file := func(title string, n Node) Node {
		return n.with("$schema", "http://json-schema.org/draft-07/schema#").with("title", title)
	}
	root := func(properties map[string]Node) Node {
		properties["$schema"] = textSchema
		return objectOf(properties)
	}
	// A config file is bare, or holds its config in adapterConfig.
	config := Node{"$ref": "#/definitions/config"}
	target := objectOf(
		targetKeys.properties("")).with("oneOf", []Node{{"required": []string{"ssh"}}, {"required": []string{"kubernetes"}}})
	return map[string]Node{
		"config": file("A process agent's config", Node{
			"definitions": Node{
				"config": root(configKeys.properties("")).with("patternProperties", Node{"^(instructions|paperclip)": true}),
			},
			"if":   Node{"required": []string{"adapterConfig"}},
			"then": Node{"properties": Node{"adapterConfig": config}},
			"else": config,
		}),
		"policy": file("The operator's policy.json", root(policyKeys.properties(""))),
		"targets": file("The operator's targets.json", root(
			map[string]Node{"version": {"const": formatVersion}, Local: {"not": true}}).with("additionalProperties", target)),
	}
}
