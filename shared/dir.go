package shared

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// EnvAdaptersDir is the variable in which a host tells its plugins where the adapters directory is.
const EnvAdaptersDir = "PAPERCLIP_ADAPTERS_DIR"

// EnvCgroup is the variable in which a host names a cgroup v2 directory, with the memory and pids controllers, in which
// its plugins may make cgroups for runs.
const EnvCgroup = "PAPERCLIP_ADAPTERS_CGROUP"

// RunsDir is the name of the directory in the adapters directory that holds what is stored about runs.
const RunsDir = "runs"

// NotifyFile is the name of the file in the adapters directory that says where alerts go.
const NotifyFile = "notify.json"

// PolicyFile is the name of the operator's policy in the adapters directory.
const PolicyFile = "policy.json"

// TargetsFile is the name of the file beside it that names other machines.
const TargetsFile = "targets.json"

// DefaultAdaptersDir returns the absolute path of $PAPERCLIP_HOME/external-adapters, where PAPERCLIP_HOME defaults to
// ~/.paperclip. The directory holds plugin binaries and policy.json, and need not exist.
func DefaultAdaptersDir() (string, error) {
	root := strings.TrimSpace(os.Getenv("PAPERCLIP_HOME"))
	if root == "" {
		root = "~/.paperclip"
	}
	if root == "~" || strings.HasPrefix(root, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot locate the adapters directory: %w; set PAPERCLIP_HOME", err)
		}
		root = home + root[1:]
	}
	return filepath.Abs(filepath.Join(root, "external-adapters"))
}

// CheckTrusted says why a path in the adapters directory cannot be trusted: a user other than this one and root could
// change it, or replace it through a directory above it. On Windows it checks nothing.
func CheckTrusted(path string) error {
	return checkTrusted(path)
}
