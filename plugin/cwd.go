package plugin

import (
	"os"
	"path/filepath"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/lookup"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (p *plan) resolveCwd() {
	base, err := filepath.Abs(p.req.BaseDir)
	p.cwd = paths.Anchors{Home: p.home, Base: base}.Absolute(p.config.Cwd)
	if err != nil && !filepath.IsAbs(p.cwd) {
		p.fail(checkCwdInvalid, fault.New(shared.CodeCwdInvalid, "The base directory is gone: %v.", err).Remedy("Set an absolute cwd."))
		return
	}
	p.env.set("PWD", p.cwd)
	p.job.Command.Cwd = p.cwd
	var problem *fault.Fault
	if p.cwdExists, problem = lookup.Directory(p.cwd); p.fail(checkCwdInvalid, problem) {
		return
	}
	if p.policy.ListsDirectories() || p.config.Sandbox != nil {
		if p.job.Command.Cwd, err = paths.Real(p.cwd); err != nil {
			p.fail(checkCwdInvalid, fault.New(shared.CodeCwdInvalid, "Working directory %s cannot be resolved: %v.", p.cwd, fault.Cause(err)))
			return
		}
		p.fail(checkPolicyDenied, p.policy.JudgeCwd(p.job.Command.Cwd))
	}
	if !p.cwdExists {
		p.missingDirs = append(p.missingDirs, p.job.Command.Cwd)
	}
}

func (p *plan) createDirectories() (problem *fault.Fault) {
	if len(p.missingDirs) == 0 {
		return nil
	}
	// resolve has shown that the plugin can act as the user.
	_ = p.user.Do(func() {
		for _, dir := range p.missingDirs {
			if err := os.MkdirAll(dir, 0o777); err != nil && problem == nil {
				problem = fault.New(shared.CodeCwdInvalid, "Directory %s cannot be created: %v.", dir, fault.Cause(err)).
					Remedy("Create it, or choose another.")
			}
		}
	})
	return problem
}
