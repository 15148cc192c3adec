package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/paths"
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
	c.Limits = maps.Clone(c.Limits)
	if c.Sandbox != nil {
		c.Sandbox = new(*c.Sandbox)
	}
	problem := cmp.Or(p.tightenClocks(&c), p.tightenLimits(&c), p.tightenSandbox(&c))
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
	if c.Sandbox.Write == nil {
		c.Sandbox.Write = p.Sandbox.Write
	}
	allowed := p.Sandbox.Network
	c.Sandbox.Network = cmp.Or(c.Sandbox.Network, allowed)
	if allowed != nil && !covers(*allowed, *c.Sandbox.Network) {
		return p.Deny("allows a sandbox.network of %v, not %v", *allowed, *c.Sandbox.Network)
	}
	return nil
}

func covers(allowed, asked config.Network) bool {
	if allowed.All || asked.All || allowed.Ports == nil {
		return allowed.All || !asked.All && asked.Ports == nil
	}
	return !slices.ContainsFunc(asked.Ports, func(port uint16) bool { return !slices.Contains(allowed.Ports, port) })
}

// CheckGrant refuses a resolved sandbox path that is neither in the policy's sandbox nor among those granted anyway.
// Links in the writable directories do not extend what the policy lists.
func (p Policy) CheckGrant(path string, write bool, home string, grantedAnyway, writable []string) *fault.Fault {
	if p.Sandbox == nil {
		return nil
	}
	key, listed := "write", p.Sandbox.Write
	if !write {
		key, listed = "read", slices.Concat(p.Sandbox.Read, p.Sandbox.Write)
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
		dirs = append(dirs, paths.Grants(expandHome(p.Sandbox.Write, home), nil)...)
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
