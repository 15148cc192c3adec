package agentconfig

import (
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// Fold gives the same for all spellings of a key: in any letter case, and with or without "_", "-" and ".".
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == '.' {
			return -1
		}
		return unicode.ToLower(r)
	}, key)
}

// Get returns a config's value for the key, in whatever spelling.
func Get(config []byte, key string) (found gjson.Result) {
	folded := Fold(key)
	for name, value := range gjson.ParseBytes(config).ForEach {
		if name.Str == key || !found.Exists() && Fold(name.Str) == folded {
			found = value
		}
	}
	return found
}
