package config

import (
	"maps"
	"strings"
)

// OLDPackage schema has the pieces of the JSON Schemas that editors use. Those describe the plain spelling of a file; its
// parser takes more, such as a number in quotes.

// Node is a JSON Schema.
type Node map[string]any

// typeOf is a value of one of the JSON types.
func typeOf(types ...string) Node { return Node{"type": types} }

// enumOf is one of the words.
func enumOf(words ...string) Node { return Node{"enum": words} }

// listOf is an array.
func listOf(item Node) Node { return Node{"type": "array", "items": item} }

// eitherOf is any of the choices.
func eitherOf(choices ...Node) Node { return Node{"anyOf": choices} }

// objectOf has no other keys.
func objectOf(properties map[string]Node) Node {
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

// schemaOf takes what the field says that it accepts.
func schemaOf(f field) Node {
	text, boolean := typeOf("string"), typeOf("boolean")
	texts, scalar := eitherOf(listOf(text), text), typeOf("string", "number", "boolean")
	switch f.accepts {
	case "string", "path", "name":
		return text
	case "boolean":
		return boolean
	case "seconds", "dollars":
		return typeOf("number").With("minimum", 0)
	case "number":
		return typeOf("number").With("exclusiveMinimum", 0)
	case "0 to 4194304":
		return typeOf("integer").With("minimum", 0).With("maximum", maxCaptureBytes)
	case "name, uid or uid:gid":
		return typeOf("string", "integer")
	case "signal name":
		return text.With("examples", []string{"SIGINT"})
	case "array or string":
		return eitherOf(listOf(scalar), text)
	case "list of paths", "list of globs", "list of paths or globs":
		return texts
	case "list of wakes":
		return eitherOf(listOf(enumOf("task", "comment", "timer", "manual")), text)
	case "boolean or list":
		return eitherOf(boolean, texts)
	case "boolean or name":
		return eitherOf(boolean, enumOf(string(ShellSh), string(ShellBash), string(ShellPwsh), string(ShellCmd)))
	case "`\"auto\"` or `\"file\"`":
		return enumOf("auto", "file")
	case "`\"tasks\"` or `\"full\"`":
		return enumOf(string(APITasks), string(APIFull))
	case "one of Paperclip's":
		return enumOf(BillingTypes...)
	case "`\"all\"`, `\"none\"` or a list":
		return eitherOf(listOf(typeOf("string", "integer")), text.With("examples", []string{"all", "none"}))
	case "object of origin lists":
		return eitherOf(typeOf("object").With("additionalProperties", texts), text)
	case "boolean or object":
		return eitherOf(boolean, objectOf(Properties(f.key+".")))
	case "object":
		if members := Properties(f.key + "."); len(members) > 0 {
			return objectOf(members)
		}
		reference := typeOf("object").With("required", []string{"type"}).With("properties", map[string]Node{"type": enumOf("plain", "secret_ref"), "secretId": text})
		return typeOf("object").With("additionalProperties", eitherOf(scalar, reference))
	default:
		panic("no schema for " + f.accepts) // Only a test asks.
	}
}

// Properties describes the keys that begin with a prefix, without it.
func Properties(prefix string) map[string]Node {
	all := map[string]Node{}
	for _, f := range fields {
		if name, isMember := strings.CutPrefix(f.key, prefix); isMember {
			all[name] = schemaOf(f).About(f.doc)
		}
	}
	return all
}

// Schema describes a config file, which is bare or holds its config in adapterConfig.
func Schema() Node {
	properties, config := Properties(""), Node{"$ref": "#/definitions/config"}
	properties["$schema"] = typeOf("string")
	return Node{
		"definitions": Node{"config": objectOf(properties).With("patternProperties", Node{"^(instructions|paperclip)": true})},
		"if":          Node{"required": []string{"adapterConfig"}},
		"then":        Node{"properties": Node{"adapterConfig": config}},
		"else":        config,
	}.File("A process agent's config")
}
