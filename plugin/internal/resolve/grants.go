package resolve

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// trustRootVariables name the certificates that the host's programs rely on.
var trustRootVariables = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
}

// writablePaths resolves cwd and sandbox.write, and lists the directories to create.
func writablePaths(in sandboxInput, othersWrite []string) (writable, missing []string, findings fault.Findings) {
	asked := []string{in.cwd.Real}
	for _, entry := range in.wanted.Writable() {
		asked = append(asked, paths.Grants([]string{in.absolute(entry)}, nil)...)
	}
	granted, findings := grant(in, "write", in.wanted.Writable(), []string{in.cwd.Real}, slices.Concat(asked, othersWrite))
	for _, path := range granted {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, path)
		} else if err != nil {
			findings.Warn("sandbox.write has %s, which cannot be used: %v.", path, fault.Cause(err))
		}
	}
	return append([]string{in.cwd.Real}, granted...), missing, findings
}

// readablePaths resolves what every sandbox may read, and sandbox.read. The links are those on the way to any grant.
func readablePaths(in sandboxInput, writable, othersWrite []string) ([]string, []paths.Link, fault.Findings) {
	var implied []string
	var links []paths.Link
	for _, path := range impliedPaths(in) {
		for _, resolved := range paths.Grants([]string{path}, writable) {
			implied = append(implied, resolved)
			if resolved != path {
				links = append(links, paths.LinksOf(path)...)
			}
		}
	}
	for _, entry := range slices.Concat(in.wanted.Read, in.wanted.Writable(), []string{in.cwd.Path, in.dir.Path}) {
		links = append(links, paths.LinksOf(in.absolute(entry))...)
	}
	granted, findings := grant(in, "read", in.wanted.Read,
		slices.Concat(implied, spec.MachineFacts, []string{in.cwd.Real}), slices.Concat(writable, othersWrite))
	for _, path := range granted {
		if _, err := os.Stat(path); err != nil {
			findings.Warn("sandbox.read has %s, which cannot be used: %v.", path, fault.Cause(err))
		}
	}
	return append(implied, granted...), links, findings
}

// grant follows the links of one key's entries, and has the policy check where they lead.
func grant(
	in sandboxInput, key string, entries, grantedAnyway, writable []string,
) (granted []string, findings fault.Findings) {
	for _, entry := range entries {
		resolved, err := paths.Grant(in.absolute(entry), writable)
		if err != nil {
			findings.Fail(
				fault.New(shared.CodeInvalidConfig, "Invalid config: sandbox.%s has %q, but %v.", key, entry, fault.Cause(err)).
					Remedy("Name the real path."),
			)
			continue
		}
		findings.Fail(in.policy.CheckGrant(resolved, key == "write", in.inherited.home, grantedAnyway, writable))
		granted = append(granted, resolved)
	}
	return granted, findings
}

func (in sandboxInput) absolute(path string) string {
	return paths.Anchors{Home: in.inherited.home, Base: in.cwd.Real}.Absolute(path)
}

// impliedPaths are readable in every sandbox: the system, the host's tools and the command itself.
func impliedPaths(in sandboxInput) []string {
	implied := spec.SystemPaths()
	for _, dir := range filepath.SplitList(in.inherited.path) {
		implied = append(append(implied, dir), spec.Installation(dir)...)
	}
	for _, name := range trustRootVariables {
		if !in.env.own[name] {
			implied = append(implied, in.env.values[name])
		}
	}
	// Under a policy, naming a program must not be a way to read it, unless the operator listed it.
	if in.policy.Sandbox == nil || in.policy.ListsCommands() {
		programs := in.program.files()
		for _, program := range slices.Concat(programs, paths.Grants(programs, nil)) {
			implied = append(append(implied, program), spec.Installation(filepath.Dir(program))...)
		}
	}
	slices.Sort(implied)
	return slices.Compact(implied)
}

// protectHost refuses to make the adapters directory or the plugin's socket writable. Landlock cannot leave a hole in a
// granted directory, and any directory on the way there would let the command swap what lies below it.
func protectHost(writable []string, adaptersDir string) *fault.Fault {
	guarded := map[string]string{adaptersDir: "the adapters directory"}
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
			if paths.Within(root, target...) ||
				slices.ContainsFunc(onTheWay, func(path string) bool { return paths.Within(path, root) }) {
				return fault.New(shared.CodePolicyDenied, "A sandboxed command may not write to %s, which overlaps %s %s.", root, what, dir).
					Remedy("Choose a narrower cwd or sandbox.write.")
			}
		}
	}
	return nil
}

var expansion = sync.OnceValue(
	func() *regexp.Regexp { return regexp.MustCompile(`\$\{?[A-Za-z_]\w*\}?|[*?]|\[.+\]|\{.*,.*\}`) })

// checkLiteral refuses a config's sandbox path that expects to be expanded, unless a file has that very name.
func checkLiteral(box *config.Sandbox, anchors paths.Anchors) (findings fault.Findings) {
	if box == nil {
		return findings
	}
	for _, list := range box.PathLists() {
		for _, entry := range list.Paths {
			found := expansion().FindString(entry)
			if found == "" {
				continue
			}
			if _, err := os.Lstat(anchors.Absolute(entry)); err != nil {
				findings.Fail(
					fault.New(shared.CodeInvalidConfig, "Invalid config: %s has %q, but takes no globs or variables such as %s.", list.Key, entry, found).
						Remedy("Name each path; ~/ is the home directory."),
				)
			}
		}
	}
	return findings
}

const maxPointerBytes = 8 << 10

// gitGrants let a command commit in a linked worktree, and leave the repository's hooks and config alone.
type gitGrants struct{ read, write, readOnly, missing []string }

// worktreeGrants finds the repository of a worktree that the command may write.
func worktreeGrants(in sandboxInput, writable []string) (git gitGrants, findings fault.Findings) {
	top := in.cwd.Real
	own := readPointer(filepath.Join(top, ".git"), "gitdir: ")
	for own == "" && top != "/" && paths.Within(filepath.Dir(top), writable...) {
		top = filepath.Dir(top)
		own = readPointer(filepath.Join(top, ".git"), "gitdir: ")
	}
	// The command can rewrite its .git file, so only the repository's word for it counts.
	repository := filepath.Dir(filepath.Dir(own))
	if filepath.Base(filepath.Dir(own)) != "worktrees" || paths.Within(own, writable...) ||
		readPointer(filepath.Join(own, "gitdir"), "") != filepath.Join(top, ".git") {
		return gitGrants{}, findings
	}
	if _, err := os.Lstat(filepath.Join(repository, "HEAD")); err != nil {
		return gitGrants{}, findings
	}
	if in.policy.Sandbox != nil && in.policy.ListsDirectories() &&
		!paths.Within(repository, in.policy.Writable(in.inherited.home)...) {
		findings.Warn(
			"Git cannot work in this worktree: the operator's policy has its repository %s in neither allowCwd nor sandbox.write.",
			repository,
		)
		return gitGrants{}, findings
	}
	git = gitGrants{read: []string{repository}, write: []string{own}, readOnly: []string{filepath.Join(top, ".git")}}
	for _, name := range []string{"objects", "refs", "logs", "reftable", "lfs"} {
		path := filepath.Join(repository, name)
		switch info, err := os.Lstat(path); {
		case err == nil && info.IsDir():
			git.write = append(git.write, path)
		case err != nil && name == "logs": // A bare repository starts without.
			git.write, git.missing = append(git.write, path), append(git.missing, path)
		}
	}
	for _, name := range []string{"commondir", "gitdir", "config.worktree"} {
		git.readOnly = append(git.readOnly, filepath.Join(own, name))
	}
	return git, findings
}

// readPointer returns the real path that one of git's one-line files names, or nothing.
func readPointer(file, prefix string) string {
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxPointerBytes {
		return ""
	}
	text, _ := os.ReadFile(file)
	target, found := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix)
	resolved, err := filepath.EvalSymlinks(paths.Anchors{Base: filepath.Dir(file)}.Absolute(target))
	if !found || err != nil {
		return ""
	}
	return resolved
}
