package config

import (
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/schema"
)

// schemaOf takes what the field says that it accepts.
func schemaOf(f field) schema.Node {
	text, boolean := schema.Of("string"), schema.Of("boolean")
	texts, scalar := schema.Either(schema.List(text), text), schema.Of("string", "number", "boolean")
	switch f.accepts {
	case "string", "path", "name":
		return text
	case "boolean":
		return boolean
	case "seconds", "dollars":
		return schema.Of("number").With("minimum", 0)
	case "number":
		return schema.Of("number").With("exclusiveMinimum", 0)
	case "0 to 4194304":
		return schema.Of("integer").With("minimum", 0).With("maximum", maxCaptureBytes)
	case "name, uid or uid:gid":
		return schema.Of("string", "integer")
	case "signal name":
		return text.With("examples", []string{"SIGINT"})
	case "array or string":
		return schema.Either(schema.List(scalar), text)
	case "list of paths", "list of globs", "list of paths or globs":
		return texts
	case "list of wakes":
		return schema.Either(schema.List(schema.Enum("task", "comment", "timer", "manual")), text)
	case "boolean or list":
		return schema.Either(boolean, texts)
	case "boolean or name":
		return schema.Either(boolean, schema.Enum(string(ShellSh), string(ShellBash), string(ShellPwsh), string(ShellCmd)))
	case "`\"auto\"` or `\"file\"`":
		return schema.Enum("auto", "file")
	case "`\"tasks\"` or `\"full\"`":
		return schema.Enum(string(APITasks), string(APIFull))
	case "one of Paperclip's":
		return schema.Enum(BillingTypes...)
	case "`\"all\"`, `\"none\"` or a list":
		return schema.Either(schema.List(schema.Of("string", "integer")), text.With("examples", []string{"all", "none"}))
	case "object of origin lists":
		return schema.Either(schema.Of("object").With("additionalProperties", texts), text)
	case "boolean or object":
		return schema.Either(boolean, schema.Object(Properties(f.key+".")))
	case "object":
		if members := Properties(f.key + "."); len(members) > 0 {
			return schema.Object(members)
		}
		reference := schema.Of("object").With("required", []string{"type"}).With("properties", map[string]schema.Node{"type": schema.Enum("plain", "secret_ref"), "secretId": text})
		return schema.Of("object").With("additionalProperties", schema.Either(scalar, reference))
	default:
		panic("no schema for " + f.accepts) // Only a test asks.
	}
}

// Properties describes the keys that begin with a prefix, without it.
func Properties(prefix string) map[string]schema.Node {
	all := map[string]schema.Node{}
	for _, f := range fields {
		if name, isMember := strings.CutPrefix(f.key, prefix); isMember {
			all[name] = schemaOf(f).About(f.doc)
		}
	}
	return all
}

// Schema describes a config file, which is bare or holds its config in adapterConfig.
func Schema() schema.Node {
	properties, config := Properties(""), schema.Node{"$ref": "#/definitions/config"}
	properties["$schema"] = schema.Of("string")
	return schema.Node{
		"definitions": schema.Node{"config": schema.Object(properties).With("patternProperties", schema.Node{"^(instructions|paperclip)": true})},
		"if":          schema.Node{"required": []string{"adapterConfig"}},
		"then":        schema.Node{"properties": schema.Node{"adapterConfig": config}},
		"else":        config,
	}.File("A process agent's config")
}
