package agentconfig

import (
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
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

// Spelling returns the one of known that key is a spelling of, or nothing.
func Spelling(key string, known []string) string {
	folded := Fold(key)
	for _, candidate := range known {
		if Fold(candidate) == folded {
			return candidate
		}
	}
	return ""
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

// Confines returns the capabilities that a config's keys ask for.
func Confines(config []byte) (capabilities []string) {
	for key, value := range gjson.ParseBytes(config).ForEach {
		if value.Type == gjson.Null || value.String() == "" || strings.EqualFold(value.String(), "false") {
			continue
		}
		switch name := Fold(key.Str); {
		case name == shared.CapabilityUser, name == shared.CapabilityTarget && value.Str != "local":
			capabilities = append(capabilities, name)
		case strings.HasPrefix(name, shared.CapabilitySandbox):
			capabilities = append(capabilities, shared.CapabilitySandbox)
		case strings.HasPrefix(name, shared.CapabilityLimits):
			capabilities = append(capabilities, shared.CapabilityLimits)
		}
	}
	return capabilities
}
