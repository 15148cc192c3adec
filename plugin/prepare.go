package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// prepare makes on disk what a plan needs. Call undo when the run's processes are gone.
func prepare(plan resolve.Plan) (undo func(), problem *fault.Fault) {
	if len(plan.MissingDirs)+len(plan.Placeholders) == 0 && !plan.SandboxHome.Lasts {
		return func() {}, nil
	}
	var releases []func()
	// Resolve has shown that the plugin can act as the user.
	_ = plan.User.Do(func() {
		for _, dir := range plan.MissingDirs {
			if err := os.MkdirAll(dir, 0o777); err != nil {
				problem = fault.New(shared.CodeCwdInvalid, "Directory %s cannot be created: %v.", dir, fault.Cause(err)).
					Remedy("Create it, or choose another.")
				return
			}
		}
		linkHome(plan.SandboxHome)
		for _, path := range plan.Placeholders {
			release, err := sandbox.HoldPlaceholder(path)
			// What the user cannot create, the command cannot either.
			releases = append(releases, release)
			if err != nil && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.EROFS) {
				problem = fault.New(shared.CodeSandboxUnavailable, "%s does not exist, and cannot be kept from being created: %v.",
					path, fault.Cause(err))
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		_ = plan.User.Do(func() {
			for _, release := range slices.Backward(releases) {
				release()
			}
		})
	}), problem
}

// linkHome leaves what a lasting home has of its own. An earlier run may have planted links there, so none is followed
// out of it.
func linkHome(home resolve.Home) {
	if !home.Lasts {
		return
	}
	root, err := os.OpenRoot(home.Path)
	if err != nil { // The command will find that it has no home.
		return
	}
	defer root.Close()
	for _, link := range home.Links {
		_, _ = root.MkdirAll(filepath.Dir(link.Path), 0o777), root.Symlink(link.Target, link.Path)
	}
}

// saveHome finds the granted files that the command has saved by rename, which replaced only their links in HOME.
func saveHome(plan resolve.Plan) (failures []string) {
	if len(plan.SandboxHome.Links) == 0 {
		return nil
	}
	_ = plan.User.Do(func() {
		root, err := os.OpenRoot(plan.SandboxHome.Path)
		if err != nil { // The private directory has gone, so nothing was left in it.
			return
		}
		defer root.Close()
		for _, link := range plan.SandboxHome.Links {
			if info, err := root.Lstat(link.Path); err != nil || !info.Mode().IsRegular() ||
				!plan.Job.Command.Sandbox.CanWrite(link.Target) {
				continue
			}
			if err := saveFile(root, link.Path, link.Target); err != nil {
				failures = append(failures,
					fmt.Sprintf("The command's new %s could not be saved: %v.", link.Target, fault.Cause(err)))
			}
		}
	})
	return failures
}

func saveFile(root *os.Root, name, target string) error {
	saved, err := root.Open(name)
	if err != nil {
		return err
	}
	defer saved.Close()
	if resolved, err := filepath.EvalSymlinks(target); err != nil || resolved != target {
		return cmp.Or(err, fs.ErrInvalid)
	}
	if err := paths.Overwrite(target, saved); err != nil {
		return err
	}
	return errors.Join(root.Remove(name), root.Symlink(target, name))
}

// addCertificate gives the broker a certificate for the run's origins, and has the command trust its authority.
func addCertificate(job *spec.Job) *fault.Fault {
	if !job.Broker.NeedsCertificate() {
		return nil
	}
	certificate, authority, err := gateway.NewCertificate(job.Broker.Origins())
	if err != nil {
		return fault.New(shared.CodeSandboxUnavailable, "No certificate can be made for sandbox.secrets: %v.", err)
	}
	job.Broker.Certificate = certificate
	roots := &job.Dir.Files[slices.IndexFunc(job.Dir.Files, func(file spec.File) bool { return file.Name == spec.RootsName })]
	roots.Parts = slices.Insert(roots.Parts, 0, authority)
	return nil
}
