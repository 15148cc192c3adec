package config

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// loaderVariables make an allowed program load code of the config's choosing.
var loaderVariables = []string{
	"LD_*", "DYLD_*", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES",
	"ENV", "BASH_ENV", "BASH_FUNC_*", "BASHOPTS", "SHELLOPTS", "PS4", "IFS", "CDPATH", "ZDOTDIR", "HOME",
	"XDG_CONFIG_HOME", "PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONWARNINGS", "PYTHONINSPECT",
	"PYTHONBREAKPOINT", "PYTHONPYCACHEPREFIX", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "NODE_OPTIONS", "NODE_PATH",
	"BUN_OPTIONS", "PERL5*", "PERLLIB", "RUBYOPT", "RUBYLIB", "GEM_HOME", "GEM_PATH", "PHPRC", "PHP_INI_SCAN_DIR", "LUA_*",
	"TCLLIBPATH", "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "CLASSPATH", "DOTNET_STARTUP_HOOKS",
	"GIT_EXEC_PATH",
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
		if slices.ContainsFunc(loaderVariables,
			func(glob string) bool { matched, _ := path.Match(glob, name); return matched }) {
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

// Tighten returns a copy of the config with what it leaves open filled in, or refuses one that asks for more. Paths are
// checked later, once they are resolved.
func (p Policy) Tighten(c Config) (Config, *fault.Fault) {
	if p.User != "" {
		if c.User != "" && c.User != p.User {
			return c, p.Deny("runs commands as user %s, not %s", p.User, c.User)
		}
		c.User = p.User
	}
	if p.APIAccess == APITasks && c.APIAccess == APIFull {
		return c, p.Deny(`allows an apiAccess of "tasks", not "full"`)
	}
	c.APIAccess = cmp.Or(c.APIAccess, p.APIAccess)
	c.Limits = maps.Clone(c.Limits)
	if c.Sandbox != nil {
		c.Sandbox = new(*c.Sandbox)
	}
	problem := cmp.Or(p.tightenClocks(&c), p.tightenLimits(&c), p.tightenSandbox(&c), p.tightenInheritance(&c))
	return c, problem
}

func (p Policy) tightenClocks(c *Config) *fault.Fault {
	if p.maxTimeout == 0 {
		return nil
	}
	// A command that ignores SIGTERM runs on through its grace period.
	maxGrace := max(p.maxTimeout, defaultGrace)
	switch {
	case c.Timeout > p.maxTimeout:
		return p.Deny("allows a timeoutSec of at most %v (maxTimeoutSec), not %v", p.maxTimeout.Seconds(),
			c.Timeout.Seconds())
	case c.Grace > maxGrace:
		return p.Deny("allows a graceSec of at most %v (maxTimeoutSec), not %v", maxGrace.Seconds(), c.Grace.Seconds())
	}
	c.Timeout = cmp.Or(c.Timeout, p.maxTimeout)
	return nil
}

func (p Policy) tightenLimits(c *Config) *fault.Fault {
	for _, name := range slices.Sorted(maps.Keys(p.Limits)) {
		if c.Limits[name] > p.Limits[name] {
			return p.Deny("allows a limits.%s of at most %v, not %v", name, p.Limits[name], c.Limits[name])
		}
		if c.Limits == nil {
			c.Limits = spec.ConfigLimits{}
		}
		c.Limits[name] = cmp.Or(c.Limits[name], p.Limits[name])
	}
	return nil
}

func (p Policy) tightenSandbox(c *Config) *fault.Fault {
	if p.Sandbox == nil {
		return nil
	}
	if c.SandboxOff {
		return p.Deny(`requires a sandbox, and the config has "sandbox": false`)
	}
	c.Sandbox = cmp.Or(c.Sandbox, &Sandbox{})
	if c.Sandbox.Read == nil {
		c.Sandbox.Read = p.Sandbox.Read
	}
	c.Sandbox.Home = cmp.Or(c.Sandbox.Home, p.Sandbox.Home)
	if c.Sandbox.Write == nil {
		c.Sandbox.Write = p.Sandbox.Write
	}
	c.Sandbox.Deny, c.Sandbox.ReadOnly = slices.Concat(p.Sandbox.Deny, c.Sandbox.Deny),
		slices.Concat(p.Sandbox.ReadOnly, c.Sandbox.ReadOnly)
	if problem := p.tightenSecrets(c.Sandbox); problem != nil {
		return problem
	}
	allowed := p.Sandbox.Network
	if allowed == nil {
		return nil
	}
	asked := *cmp.Or(c.Sandbox.Network, allowed)
	narrowed, covered := narrow(*allowed, asked)
	c.Sandbox.Network = &narrowed
	if !covered {
		return p.Deny("allows a sandbox.network of %v, not %v", *allowed, asked)
	}
	return nil
}

// tightenSecrets lets a variable of the policy's go only to its origins, and any other only where the network may lead.
func (p Policy) tightenSecrets(box *Sandbox) *fault.Fault {
	all := Secrets{}
	maps.Copy(all, p.Sandbox.Secrets)
	for _, name := range slices.Sorted(maps.Keys(box.Secrets)) {
		origins := slices.Clone(box.Secrets[name])
		for i, origin := range origins {
			switch required, allowed := p.Sandbox.Secrets[name], p.Sandbox.Network; {
			case required != nil && !slices.Contains(required, origin):
				return p.Deny("lets %s go only to %v, not to %v", name, required, origin)
			case required == nil && allowed != nil:
				narrowed, covered := narrow(*allowed, Network{List: []spec.Endpoint{origin.Endpoint}})
				if !covered {
					return p.Deny("allows a sandbox.network of %v, which leaves out %v in sandbox.secrets", *allowed, origin)
				}
				origins[i].Endpoint = narrowed.List[0]
			}
		}
		all[name] = origins
	}
	box.Secrets = all
	return nil
}

// narrow keeps a wildcard's bounds on the names that a config picks from it.
func narrow(allowed, asked Network) (_ Network, covered bool) {
	if allowed.All || asked.All || allowed.List == nil {
		return asked, allowed.All || !asked.All && asked.List == nil
	}
	asked.List = slices.Clone(asked.List)
	for i, entry := range asked.List {
		granted, covered := spec.Allow(allowed.List, entry.Host, entry.Port)
		if !covered {
			return asked, false
		}
		asked.List[i].Bound = max(entry.Bound, granted.Bound)
	}
	return asked, true
}

func (p Policy) tightenInheritance(c *Config) *fault.Fault {
	if p.Inherit == nil || p.Inherit.All {
		return nil
	}
	c.Inherit = cmp.Or(c.Inherit, p.Inherit)
	if c.Inherit.All {
		return p.Deny(`limits inheritEnv to %q, and the config has "inheritEnv": true`, p.Inherit.Globs)
	}
	for _, asked := range c.Inherit.Globs {
		if !slices.ContainsFunc(p.Inherit.Globs,
			func(glob string) bool { matched, _ := path.Match(glob, asked); return matched || glob == asked }) {
			return p.Deny("limits inheritEnv to %q, which leaves out %s", p.Inherit.Globs, asked)
		}
	}
	return nil
}

// CheckGrant refuses a resolved sandbox path that is neither in the policy's sandbox nor among those granted anyway.
// Links in the writable directories do not extend what the policy lists.
func (p Policy) CheckGrant(path string, write bool, home string, grantedAnyway, writable []string) *fault.Fault {
	if p.Sandbox == nil {
		return nil
	}
	key, listed := "write", p.Sandbox.Writable()
	if !write {
		key, listed = "read", slices.Concat(p.Sandbox.Read, listed)
	}
	if paths.Within(path, grantedAnyway...) || paths.Within(path, paths.Grants(expandHome(listed, home), writable)...) {
		return nil
	}
	return p.Deny("does not allow %s in sandbox.%s", path, key)
}

// Writable returns the directories that the policy lets some sandboxed run write.
func (p Policy) Writable(home string) []string {
	dirs := p.cwdRoots()
	if p.Sandbox != nil {
		dirs = append(dirs, paths.Grants(expandHome(p.Sandbox.Writable(), home), nil)...)
	}
	return dirs
}

// expandHome leaves a relative entry relative, and so without effect: it would follow cwd, which the config chooses.
func expandHome(entries []string, home string) []string {
	expanded := make([]string, len(entries))
	for i, entry := range entries {
		expanded[i] = paths.Anchors{Home: home}.Absolute(entry)
	}
	return expanded
}
