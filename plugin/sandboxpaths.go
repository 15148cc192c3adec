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

// configuredPaths resolves sandbox.read or sandbox.write.
func (p *plan) configuredPaths(key string, entries, grantedAnyway, writable []string) []string {
	anchors := paths.Anchors{Home: p.home, Base: p.job.Command.Cwd}
	if key == "write" {
		writable = []string{p.job.Command.Cwd}
		for _, entry := range entries {
			writable = append(writable, paths.Grants([]string{anchors.Absolute(entry)}, nil)...)
		}
	}
	writable = slices.Concat(writable, p.policy.Writable(p.home))
	var granted []string
	for _, entry := range entries {
		path := anchors.Absolute(entry)
		resolved, err := paths.Grant(path, writable)
		if err != nil {
			p.fail(checkConfig, fault.New(shared.CodeInvalidConfig, "Invalid config: sandbox.%s has %q, but %v.", key, entry, fault.Cause(err)).
				Remedy("Name the real path."))
			continue
		}
		p.fail(checkPolicyDenied, p.policy.JudgeGrant(resolved, key == "write", p.home, grantedAnyway, writable))
		if _, err := os.Stat(resolved); errors.Is(err, fs.ErrNotExist) && key == "write" {
			p.missingDirs = append(p.missingDirs, resolved)
		} else if err != nil {
			p.warnings = append(p.warnings, fmt.Sprintf("sandbox.%s has %s, which cannot be used: %v.", key, path, fault.Cause(err)))
		}
		granted = append(granted, resolved)
	}
	return granted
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
