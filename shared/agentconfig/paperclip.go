// Package agentconfig declares the parts of an agent's config that both a host and an adapter must know: the keys that
// make a run a task, and what Paperclip itself adds.
package agentconfig

import (
	"path"
	"slices"
	"strings"
)

// IsPaperclipKey reports whether Paperclip itself adds the key to agents' configs.
func IsPaperclipKey(key string) bool {
	return strings.HasPrefix(key, "paperclip") || strings.HasPrefix(key, "instructions") ||
		slices.Contains([]string{"promptTemplate", "bootstrapPromptTemplate", "workspaceStrategy", "workspaceRuntime"}, key)
}

var gitVariables = []string{
	"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "PAPERCLIP_GIT_TOKEN", "GH_CONFIG_DIR",
	"GIT_CONFIG_*", "GIT_AUTHOR_*", "GIT_COMMITTER_*", "GIT_ASKPASS", "SSH_ASKPASS", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSH",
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
