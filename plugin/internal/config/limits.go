package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// The keys of limits.
const (
	MemoryMB   = "memoryMB"
	Processes  = "processes"
	CPUSec     = "cpuSec"
	OpenFiles  = "openFiles"
	FileSizeMB = "fileSizeMB"
	OutputMB   = "outputMB"
)

// Limits holds those that are set, by key.
type Limits map[string]float64

// Text spells, as a config does, those of the named limits that are set.
func (l Limits) Text(names ...string) string {
	var parts []string
	for _, name := range names {
		if l[name] > 0 {
			parts = append(parts, fmt.Sprintf("limits.%s = %s", name, strconv.FormatFloat(l[name], 'f', -1, 64)))
		}
	}
	return strings.Join(parts, ", ")
}

func limit(name, label, doc string) key[Config] {
	f := key[Config]{name: "limits." + name, fallback: "none", label: label, doc: doc}
	f.value.accepts, f.value.schema = "number", typeOf("number").with("exclusiveMinimum", 0)
	if label != "" {
		f.input = "text" // A number input cannot be left empty.
	}
	f.value.read = func(c *Config, key string, value gjson.Result) error {
		amount, ok := number(value)
		if counted := name == Processes || name == OpenFiles; counted && amount != math.Trunc(amount) {
			return wrong(key, value, "a whole number")
		}
		if !ok || amount <= 0 || amount > math.MaxInt32 {
			return wrong(key, value, "a number above 0 and at most 2147483647, or left out for no limit")
		}
		if c.Limits == nil {
			c.Limits = Limits{}
		}
		c.Limits[name] = amount
		return nil
	}
	return f
}
