package policy

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
)

// Tighten returns a copy of the config with what it leaves open filled in, or refuses one that asks for more. Paths are
// checked later, once they are resolved.
func (p Policy) Tighten(c config.Config) (config.Config, *fault.Fault) {
	if p.User != "" {
		if c.User != "" && c.User != p.User {
			return c, p.Deny("runs commands as user %s, not %s", p.User, c.User)
		}
		c.User = p.User
	}
	if p.APIAccess == config.APITasks && c.APIAccess == config.APIFull {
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

func (p Policy) tightenClocks(c *config.Config) *fault.Fault {
	if p.maxTimeout == 0 {
		return nil
	}
	// A command that ignores SIGTERM runs on through its grace period.
	maxGrace := max(p.maxTimeout, config.DefaultGrace)
	switch {
	case c.Timeout > p.maxTimeout:
		return p.Deny("allows a timeoutSec of at most %v (maxTimeoutSec), not %v", p.maxTimeout.Seconds(), c.Timeout.Seconds())
	case c.Grace > maxGrace:
		return p.Deny("allows a graceSec of at most %v (maxTimeoutSec), not %v", maxGrace.Seconds(), c.Grace.Seconds())
	}
	c.Timeout = cmp.Or(c.Timeout, p.maxTimeout)
	return nil
}

func (p Policy) tightenLimits(c *config.Config) *fault.Fault {
	for _, name := range slices.Sorted(maps.Keys(p.Limits)) {
		if c.Limits[name] > p.Limits[name] {
			return p.Deny("allows a limits.%s of at most %v, not %v", name, p.Limits[name], c.Limits[name])
		}
		if c.Limits == nil {
			c.Limits = config.Limits{}
		}
		c.Limits[name] = cmp.Or(c.Limits[name], p.Limits[name])
	}
	return nil
}

func (p Policy) tightenSandbox(c *config.Config) *fault.Fault {
	if p.Sandbox == nil {
		return nil
	}
	if c.SandboxOff {
		return p.Deny(`requires a sandbox, and the config has "sandbox": false`)
	}
	c.Sandbox = cmp.Or(c.Sandbox, &config.Sandbox{})
	if c.Sandbox.Read == nil {
		c.Sandbox.Read = p.Sandbox.Read
	}
	c.Sandbox.Home = cmp.Or(c.Sandbox.Home, p.Sandbox.Home)
	if c.Sandbox.Write == nil {
		c.Sandbox.Write = p.Sandbox.Write
	}
	c.Sandbox.Deny, c.Sandbox.ReadOnly = slices.Concat(p.Sandbox.Deny, c.Sandbox.Deny), slices.Concat(p.Sandbox.ReadOnly, c.Sandbox.ReadOnly)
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
func (p Policy) tightenSecrets(box *config.Sandbox) *fault.Fault {
	all := config.Secrets{}
	maps.Copy(all, p.Sandbox.Secrets)
	for _, name := range slices.Sorted(maps.Keys(box.Secrets)) {
		origins := slices.Clone(box.Secrets[name])
		for i, origin := range origins {
			switch required, allowed := p.Sandbox.Secrets[name], p.Sandbox.Network; {
			case required != nil && !slices.Contains(required, origin):
				return p.Deny("lets %s go only to %v, not to %v", name, required, origin)
			case required == nil && allowed != nil:
				narrowed, covered := narrow(*allowed, config.Network{List: []endpoint.Endpoint{origin.Endpoint}})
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
func narrow(allowed, asked config.Network) (_ config.Network, covered bool) {
	if allowed.All || asked.All || allowed.List == nil {
		return asked, allowed.All || !asked.All && asked.List == nil
	}
	asked.List = slices.Clone(asked.List)
	for i, entry := range asked.List {
		granted, covered := endpoint.Allow(allowed.List, entry.Host, entry.Port)
		if !covered {
			return asked, false
		}
		asked.List[i].Bound = max(entry.Bound, granted.Bound)
	}
	return asked, true
}

func (p Policy) tightenInheritance(c *config.Config) *fault.Fault {
	if p.Inherit == nil || p.Inherit.All {
		return nil
	}
	c.Inherit = cmp.Or(c.Inherit, p.Inherit)
	if c.Inherit.All {
		return p.Deny(`limits inheritEnv to %q, and the config has "inheritEnv": true`, p.Inherit.Globs)
	}
	for _, asked := range c.Inherit.Globs {
		if !slices.ContainsFunc(p.Inherit.Globs, func(glob string) bool { matched, _ := path.Match(glob, asked); return matched || glob == asked }) {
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
