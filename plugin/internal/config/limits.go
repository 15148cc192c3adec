package config

import (
	"math"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

func limit(name, label, doc string) key[Config] {
	f := key[Config]{name: "limits." + name, fallback: "none", label: label, doc: doc}
	f.value.accepts, f.value.schema = "number", typeOf("number").with("exclusiveMinimum", 0)
	if label != "" {
		f.input = "text" // A number input cannot be left empty.
	}
	f.value.read = func(c *Config, key string, value gjson.Result) error {
		amount, ok := number(value)
		if counted := name == spec.Processes || name == spec.OpenFiles; counted && amount != math.Trunc(amount) {
			return wrong(key, value, "a whole number")
		}
		if !ok || amount <= 0 || amount > math.MaxInt32 {
			return wrong(key, value, "a number above 0 and at most 2147483647, or left out for no limit")
		}
		if c.Limits == nil {
			c.Limits = spec.ConfigLimits{}
		}
		c.Limits[name] = amount
		return nil
	}
	return f
}
