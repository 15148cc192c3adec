package resolve

import (
	"path/filepath"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Cwd is the working directory.
type Cwd struct {
	// Path is as configured. Real has its links resolved, when a sandbox or the policy depends on where it leads.
	Path, Real string
	Exists     bool
}

func (c Cwd) missing() []string {
	if c.Exists {
		return nil
	}
	return []string{c.Real}
}

func resolveCwd(cfg config.Config, pol config.Policy, baseDir, home string) (Cwd, *fault.Fault) {
	base, err := filepath.Abs(baseDir)
	path := paths.Anchors{Home: home, Base: base}.Absolute(cfg.Cwd)
	cwd := Cwd{Path: path, Real: path}
	if err != nil && !filepath.IsAbs(path) {
		return cwd, fault.New(shared.CodeCwdInvalid, "The base directory is gone: %v.", err).Remedy("Set an absolute cwd.")
	}
	var problem *fault.Fault
	if cwd.Exists, problem = checkDirectory(path); problem != nil || !pol.ListsDirectories() && cfg.Sandbox == nil {
		return cwd, problem
	}
	if cwd.Real, err = paths.Real(path); err != nil {
		return cwd, fault.New(shared.CodeCwdInvalid, "Working directory %s cannot be resolved: %v.", path, fault.Cause(err))
	}
	return cwd, pol.CheckCwd(cwd.Real)
}
