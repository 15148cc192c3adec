package resolve

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// fences are the parts of its grants that a command may not read, or not change.
type fences struct {
	deny, readOnly []string
	links          []paths.Link
	// placeholders are those that do not exist, and that the command could create.
	placeholders []string
}

// fence is one path of those.
type fence struct {
	path  string
	links []paths.Link
	hides bool
}

func newFence(path string, hides bool) (fence, error) {
	resolved, err := paths.Real(path)
	return fence{path: resolved, links: paths.LinksOf(path), hides: hides}, err
}

// isNeeded reports whether the grants alone would let the command at the path, or let it put another in its place.
func (f fence) isNeeded(granted spec.Sandbox) bool {
	reached := granted.Write
	if f.hides {
		reached = slices.Concat(granted.Read, granted.Write)
	}
	return paths.Within(f.path, reached...) ||
		slices.ContainsFunc(reached, func(path string) bool { return paths.Within(path, f.path) }) ||
		slices.ContainsFunc(f.links, func(link paths.Link) bool { return granted.CanWrite(link.Path) })
}

func (f *fences) add(more fence) {
	f.links = append(f.links, more.links...)
	if more.hides {
		f.deny = append(f.deny, more.path)
	} else {
		f.readOnly = append(f.readOnly, more.path)
	}
}

// resolveFences takes sandbox.deny and sandbox.readOnly, which must hold, and then the host's files and a worktree's,
// which are protected where that is possible.
func resolveFences(
	in sandboxInput, granted spec.Sandbox, support spec.Support, gitFiles []string,
) (all fences, findings fault.Findings) {
	for _, key := range []struct {
		name    string
		entries []string
		hides   bool
	}{{"sandbox.deny", in.wanted.Deny, true}, {"sandbox.readOnly", in.wanted.ReadOnly, false}} {
		for _, entry := range key.entries {
			f, err := newFence(in.absolute(entry), key.hides)
			info, absent := os.Lstat(f.path)
			switch {
			case errors.Is(err, fs.ErrPermission): // Nor can the command get there.
			case err != nil:
				findings.Fail(
					fault.New(shared.CodeInvalidConfig, "Invalid config: %s has %q, but %v.", key.name, entry, fault.Cause(err)).
						Remedy("Name the real path."),
				)
			case absent != nil && strings.ContainsAny(entry, "*?["):
				findings.Fail(
					fault.New(shared.CodeInvalidConfig, "Invalid config: %s has %q, but takes no globs.", key.name, entry).
						Remedy("Name each path."),
				)
			case !f.isNeeded(granted):
			case !granted.Namespaces:
				findings.Fail(needsNamespaces(fmt.Sprintf("%s with %s, which overlaps a granted path,", key.name, f.path), support))
			default:
				all.add(f)
				if (absent != nil || spec.IsPlaceholder(info)) && granted.CanWrite(filepath.Dir(f.path)) {
					all.placeholders = append(all.placeholders, f.path)
				}
				findings.Fail(checkLeavesRoom(in, f))
			}
		}
	}
	protect := func(list []string, hides bool, refusal string) {
		for _, path := range list {
			f, err := newFence(path, hides)
			_, absent := os.Lstat(path)
			overlapsWritable := fence{path: f.path, links: f.links}.isNeeded(granted)
			switch {
			case err != nil || absent != nil || !f.isNeeded(granted):
			case (granted.Namespaces || !overlapsWritable) && !paths.Within(in.cwd.Real, f.path):
				all.add(f)
			case refusal != "":
				findings.Fail(
					fault.New(shared.CodeSandboxUnavailable, refusal, path).Remedy("Move it out of cwd and the writable paths."))
			}
		}
	}
	protect(in.protected.Hidden, true, "The command could read the host's private %s, which this sandbox cannot hide.")
	protect(in.protected.ReadOnly, false,
		"The command could edit %s, and so turn its sandbox off, which this sandbox cannot prevent.")
	protect(gitFiles, false, "")
	if in.machine.AdaptersDir != "" { // Its URL is a secret.
		protect([]string{filepath.Join(in.machine.AdaptersDir, shared.NotifyFile)}, true, "")
	}
	all.deny = append(all.deny, privateSystemFiles(in, granted)...)
	return all, findings
}

// privateSystemFiles are those of /etc that the command's user may read and others may not, unless it has been granted
// them.
func privateSystemFiles(in sandboxInput, granted spec.Sandbox) []string {
	var named []string
	for _, entry := range in.wanted.Read {
		named = append(named, paths.Grants([]string{in.absolute(entry)}, nil)...)
	}
	named = append(named, granted.Write...)
	return slices.DeleteFunc(slices.Clone(in.machine.PrivateInEtc()), func(path string) bool {
		return !paths.MayRead(path) || slices.ContainsFunc(named, func(grant string) bool {
			return paths.Within(grant, path) || paths.Within(path, grant) && (grant != "/" || granted.CanWrite(path))
		})
	})
}

// checkLeavesRoom refuses to hide the directories that no run can do without.
func checkLeavesRoom(in sandboxInput, f fence) *fault.Fault {
	for _, needed := range paths.Grants([]string{in.cwd.Real, in.dir.Path}, nil) {
		if f.hides && paths.Within(needed, f.path) {
			return fault.New(shared.CodeInvalidConfig, "Invalid config: sandbox.deny has %s, which would hide %s from the command.", f.path, needed).
				Remedy("Hide less. What is not granted is hidden anyway.")
		}
	}
	return nil
}
