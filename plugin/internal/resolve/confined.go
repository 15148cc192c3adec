package resolve

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// withhold leaves a confined command, of what it would inherit, the basic variables and the paths that it can read. It
// returns the names of the others. box is nil if there is no sandbox. keys will be replaced by stand-ins.
func withhold(env environment, host func(string) string, box *spec.Sandbox, keys []string) (withheld []string) {
	isReadable := func(path string) bool {
		resolved, err := filepath.EvalSymlinks(path)
		return filepath.IsAbs(path) && err == nil && paths.MayRead(resolved) && (box == nil || box.CanRead(resolved))
	}
	for name, value := range env.values {
		// Paperclip copies its own git variables into every config.
		isHosts := host(name) == value && (!env.own[name] || agentconfig.IsGitVariable(name) && !slices.Contains(keys, value))
		isPaths := strings.HasPrefix(value, "/") && !slices.ContainsFunc(filepath.SplitList(value), func(path string) bool { return !isReadable(path) })
		if isHosts && !isPaths && !isInherited(name, &config.Inheritance{}) && name != "PYTHONUNBUFFERED" && name != "LOGNAME" {
			delete(env.values, name)
			withheld = append(withheld, name)
		}
	}
	slices.Sort(withheld)
	return withheld
}

// checkOutOfReach is for a run with a user and no sandbox, whose permissions are all that protects the host's files.
func checkOutOfReach(protected shared.Protected) *fault.Fault {
	if at := slices.IndexFunc(protected.Hidden, paths.MayRead); at >= 0 {
		return fault.New(shared.CodeSandboxUnavailable, "The command's user could read the host's private %s.", protected.Hidden[at]).Remedy("Close it to that user, or add sandbox.")
	}
	if at := slices.IndexFunc(protected.ReadOnly, paths.MayWrite); at >= 0 {
		return fault.New(shared.CodeSandboxUnavailable, "The command's user could edit %s, and so run as another.", protected.ReadOnly[at]).Remedy("Close it to that user, or add sandbox.")
	}
	return nil
}
