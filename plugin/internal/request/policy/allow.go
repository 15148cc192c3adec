package policy

import (
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
)

// loaderVariables make an allowed program load code of the config's choosing.
var loaderVariables = []string{
	"LD_*", "DYLD_*", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES",
	"ENV", "BASH_ENV", "BASH_FUNC_*", "BASHOPTS", "SHELLOPTS", "PS4", "IFS", "CDPATH", "ZDOTDIR", "HOME", "XDG_CONFIG_HOME",
	"PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONWARNINGS", "PYTHONINSPECT", "PYTHONBREAKPOINT",
	"PYTHONPYCACHEPREFIX", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "NODE_OPTIONS", "NODE_PATH", "BUN_OPTIONS",
	"PERL5*", "PERLLIB", "RUBYOPT", "RUBYLIB", "GEM_HOME", "GEM_PATH", "PHPRC", "PHP_INI_SCAN_DIR", "LUA_*", "TCLLIBPATH",
	"JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "CLASSPATH", "DOTNET_STARTUP_HOOKS", "GIT_EXEC_PATH",
}

// ListsCommands reports whether only some commands may run.
func (p Policy) ListsCommands() bool {
	return p.allowCommands != nil
}

// ListsDirectories reports whether only some working directories may be used.
func (p Policy) ListsDirectories() bool {
	return p.allowCwd != nil
}

// CheckTarget takes a name, or config.Local.
func (p Policy) CheckTarget(name string) *fault.Fault {
	if p.allowTargets == nil || slices.Contains(p.allowTargets, name) {
		return nil
	}
	return p.Deny("does not have %s in allowTargets", name)
}

// CheckCwd refuses a resolved working directory outside allowCwd.
func (p Policy) CheckCwd(resolved string) *fault.Fault {
	if p.allowCwd == nil || paths.Within(resolved, p.cwdRoots()...) {
		return nil
	}
	return p.Deny("does not have the working directory %s in allowCwd", resolved)
}

func (p Policy) cwdRoots() []string {
	var listed []string
	for _, entry := range p.allowCwd {
		listed = append(listed, expand(entry)...)
	}
	return paths.Grants(listed, paths.Grants(listed, nil))
}

// CheckCommand refuses a program outside allowCommands. It returns the path to execute, which is the operator's own
// spelling: the config's link could be swapped later, and its name could select another tool of a multi-call binary.
func (p Policy) CheckCommand(found string) (string, *fault.Fault) {
	if p.allowCommands == nil {
		return found, nil
	}
	resolved, err := filepath.EvalSymlinks(found)
	if err != nil {
		return "", p.Deny("cannot check %s: %v", found, fault.Cause(err))
	}
	chosen := ""
	for _, entry := range p.allowCommands {
		for _, listed := range expand(entry) {
			switch allowed, err := filepath.EvalSymlinks(listed); {
			case err != nil:
			case allowed == resolved && (chosen == "" || filepath.Base(listed) == filepath.Base(found) && chosen != found):
				chosen = listed
			case chosen == "" && paths.Within(resolved, allowed):
				chosen = resolved
			}
		}
	}
	if chosen == "" {
		return "", p.Deny("does not have %s in allowCommands", resolved)
	}
	return chosen, nil
}

// expand returns the entry, or the matches of a glob. A glob vouches for what is in a directory, not for where a link
// placed there leads.
func expand(entry string) []string {
	matches, _ := filepath.Glob(entry)
	if len(matches) == 0 || matches[0] == entry {
		return []string{entry}
	}
	return slices.DeleteFunc(matches, func(match string) bool {
		return paths.Grants([]string{match}, paths.Grants([]string{filepath.Dir(match)}, nil)) == nil
	})
}

// CheckEnv refuses the config's variables that would get round allowCommands. PATH may hold only trusted directories,
// because it picks a script's interpreter and every program that the script calls.
func (p Policy) CheckEnv(env map[string]string, trustedPath []string) *fault.Fault {
	if p.allowCommands == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if slices.ContainsFunc(loaderVariables, func(glob string) bool { matched, _ := path.Match(glob, name); return matched }) {
			return p.Deny("has allowCommands, so env may not set %s, which makes a program load other code", name)
		}
	}
	for _, dir := range filepath.SplitList(env["PATH"]) {
		if !filepath.IsAbs(dir) || !slices.Contains(trustedPath, dir) {
			return p.Deny("has allowCommands, so env.PATH may not add %q to the host's directories", dir)
		}
	}
	return nil
}
