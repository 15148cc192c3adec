package resolve

import (
	"path/filepath"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/policy"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
)

// Arrival is what a request brings with it from another machine.
type Arrival struct {
	// Policy is that machine's, from the file PolicyAt. Its paths are judged here.
	Policy    []byte
	PolicyAt  string
	Equipment *Equipment
}

// Equipment is copies of an agent's instructions and skills, for a private directory.
type Equipment struct {
	Dirs  []string
	Files []rundir.File
	// Variables have paths in that directory.
	Variables map[string]string
}

func (in Input) policy(adaptersDir string) (policy.Policy, *fault.Fault) {
	if in.Arrival == nil {
		return policy.Load(adaptersDir)
	}
	return policy.Arrived(in.Arrival.PolicyAt, in.Arrival.Policy, in.BaseDir)
}

func (e *Equipment) unpack(plan *Plan) {
	dir := &plan.Job.Dir
	dir.Dirs, dir.Files = append(dir.Dirs, e.Dirs...), append(dir.Files, e.Files...)
	for name, path := range e.Variables {
		plan.env.set(name, filepath.Join(dir.Path, path))
	}
}

// UserOf returns whom a request that has arrived will run as.
func UserOf(in Input) (*identity.User, *fault.Fault) {
	pol, problem := in.policy("")
	if problem != nil {
		return nil, problem
	}
	cfg, problem := pol.Tighten(in.Config)
	if problem != nil {
		return nil, problem
	}
	return resolveUser(cfg.User)
}

// CwdOf returns its working directory, if the policy allows that. Its files must be there before the rest is resolved.
func CwdOf(in Input, user *identity.User) (path string, problem *fault.Fault) {
	pol, _ := in.policy("") // UserOf has said what is wrong.
	var cwd Cwd
	_ = user.Do(func() { cwd, problem = resolveCwd(in.Config, pol, in.BaseDir, inherit(in.inherited, nil, user).home) }) // Resolve says if this fails.
	return cwd.Real, problem
}
