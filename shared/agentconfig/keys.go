// Package agentconfig declares the parts of an agent's config that both a host and an adapter must know: the keys that
// make a run a task, and what Paperclip itself adds.
package agentconfig

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/agext/levenshtein"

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

// Suggestion ends a message about a mistyped word with the nearest of known. It starts with a space, or is empty if
// none is near.
func Suggestion(word string, known []string) (suggestion string) {
	const longestCompared = 64
	best := 0.55
	for _, candidate := range known {
		score := levenshtein.Match(strings.ToLower(word[:min(len(word), longestCompared)]), strings.ToLower(candidate), nil)
		if score > best {
			suggestion, best = " (did you mean "+candidate+"?)", score
		}
	}
	return suggestion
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

// IsPaperclipKey reports whether Paperclip itself adds the key to agents' configs.
func IsPaperclipKey(key string) bool {
	return strings.HasPrefix(key, "paperclip") || strings.HasPrefix(key, "instructions") ||
		slices.Contains([]string{"promptTemplate", "bootstrapPromptTemplate", "workspaceStrategy", "workspaceRuntime"}, key)
}

var gitVariables = []string{
	"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "PAPERCLIP_GIT_TOKEN", "GH_CONFIG_DIR",
	"GIT_CONFIG_*", "GIT_AUTHOR_*", "GIT_COMMITTER_*", "GIT_ASKPASS", "SSH_ASKPASS", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND",
	"GIT_SSH",
}

// IsGitVariable reports whether Paperclip copies its own variable of that name into a config's env.
func IsGitVariable(name string) bool {
	return slices.ContainsFunc(gitVariables, func(glob string) bool {
		matched, _ := path.Match(glob, name)
		return matched
	})
}

// IsProcessManagerVariable reports whether a variable describes a channel between one process and its manager, such as
// Node's cluster or systemd. A command has no such channel, and Node aborts when it is told of one.
func IsProcessManagerVariable(name string) bool {
	return slices.Contains([]string{
		"NODE_CHANNEL_FD", "NODE_CHANNEL_SERIALIZATION_MODE", "NODE_UNIQUE_ID",
		"NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC",
	}, name)
}
