package resolve

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
)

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
	if filepath.Base(filepath.Dir(own)) != "worktrees" || paths.Within(own, writable...) || readPointer(filepath.Join(own, "gitdir"), "") != filepath.Join(top, ".git") {
		return gitGrants{}, findings
	}
	if _, err := os.Lstat(filepath.Join(repository, "HEAD")); err != nil {
		return gitGrants{}, findings
	}
	if in.policy.Sandbox != nil && in.policy.ListsDirectories() && !paths.Within(repository, in.policy.Writable(in.inherited.home)...) {
		findings.Warn("Git cannot work in this worktree: the operator's policy has its repository %s in neither allowCwd nor sandbox.write.", repository)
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
