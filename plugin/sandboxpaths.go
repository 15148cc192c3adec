package plugin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// trustRootVariables name the certificates that the host's programs rely on.
var trustRootVariables = []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"}

// writablePaths resolves cwd and sandbox.write. A missing directory is created before the run.
func (p *plan) writablePaths(othersWrite []string) []string {
	cwd, entries := []string{p.job.Command.Cwd}, p.config.Sandbox.Write
	asked := slices.Clone(cwd)
	for _, entry := range entries {
		asked = append(asked, paths.Grants([]string{p.fromCwd(entry)}, nil)...)
	}
	granted := p.grant("write", entries, cwd, slices.Concat(asked, othersWrite))
	for _, path := range granted {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			p.missingDirs = append(p.missingDirs, path)
		} else {
			p.warnUnusable("write", path, err)
		}
	}
	return append(cwd, granted...)
}

// readablePaths resolves what every sandbox may read, and sandbox.read.
func (p *plan) readablePaths(writable, othersWrite []string) []string {
	implied := p.impliedPaths(writable)
	granted := p.grant("read", p.config.Sandbox.Read, slices.Concat(implied, []string{p.job.Command.Cwd}), slices.Concat(writable, othersWrite))
	for _, path := range granted {
		_, err := os.Stat(path)
		p.warnUnusable("read", path, err)
	}
	return append(implied, granted...)
}

// grant follows the links of one key's entries, and has the policy judge where they lead.
func (p *plan) grant(key string, entries, grantedAnyway, writable []string) (granted []string) {
	for _, entry := range entries {
		resolved, err := paths.Grant(p.fromCwd(entry), writable)
		if err != nil {
			p.fail(checkConfig, fault.New(shared.CodeInvalidConfig, "Invalid config: sandbox.%s has %q, but %v.", key, entry, fault.Cause(err)).
				Remedy("Name the real path."))
			continue
		}
		p.fail(checkPolicyDenied, p.policy.JudgeGrant(resolved, key == "write", p.home, grantedAnyway, writable))
		granted = append(granted, resolved)
	}
	return granted
}

func (p *plan) fromCwd(path string) string {
	return paths.Anchors{Home: p.home, Base: p.job.Command.Cwd}.Absolute(path)
}

func (p *plan) warnUnusable(key, path string, err error) {
	if err != nil {
		p.warnings = append(p.warnings, fmt.Sprintf("sandbox.%s has %s, which cannot be used: %v.", key, path, fault.Cause(err)))
	}
}

// impliedPaths are readable in every sandbox: the system, the host's tools and the command itself.
func (p *plan) impliedPaths(writable []string) []string {
	implied := sandbox.SystemPaths()
	for _, dir := range filepath.SplitList(p.env.hostPath) {
		implied = append(append(implied, dir), sandbox.Installation(dir)...)
	}
	for _, name := range trustRootVariables {
		if !p.env.own[name] {
			implied = append(implied, p.env.all[name])
		}
	}
	// Under a policy, naming a program must not be a way to read it, unless the operator listed it.
	if p.policy.Sandbox == nil || p.policy.ListsCommands() {
		programs := append([]string{p.program}, p.interpreters...)
		for _, program := range slices.Concat(programs, paths.Grants(programs, nil)) {
			implied = append(append(implied, program), sandbox.Installation(filepath.Dir(program))...)
		}
	}
	resolved := paths.Grants(implied, writable)
	slices.Sort(resolved)
	return slices.Compact(resolved)
}

// protectHost refuses to make the adapters directory or the plugin's socket writable. Landlock cannot leave a hole in a
// granted directory, and any directory on the way there would let the command swap what lies below it.
func (p *plan) protectHost(writable []string) {
	guarded := map[string]string{adaptersDir(): "the adapters directory"}
	if dir := os.Getenv("PLUGIN_UNIX_SOCKET_DIR"); dir != "" {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			guarded[dir] = "the plugin's socket directory"
		}
	}
	for dir, what := range guarded {
		var onTheWay []string
		for above := dir; above != filepath.Dir(above); above = filepath.Dir(above) {
			onTheWay = append(onTheWay, above)
		}
		onTheWay, target := paths.Grants(onTheWay, nil), paths.Grants([]string{dir}, nil)
		for _, root := range writable {
			if paths.Within(root, target...) || slices.ContainsFunc(onTheWay, func(path string) bool { return paths.Within(path, root) }) {
				p.fail(checkPolicyDenied, fault.New(shared.CodePolicyDenied, "A sandboxed command may not write to %s, which overlaps %s %s.", root, what, dir).
					Remedy("Choose a narrower cwd or sandbox.write."))
			}
		}
	}
}
