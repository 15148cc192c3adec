package resolve

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
)

// Program is what the config's command names.
type Program struct {
	// File is empty when none was found.
	File string
	// interpreters are what its shebang needs.
	interpreters []string
	// execPath and args are for exec. They name the shell when File is a script without a shebang.
	execPath string
	args     []string
	// verbatim is true when args are quoted for a Windows command line already.
	verbatim bool
}

// files lists all that must be readable for the program to start.
func (p Program) files() []string {
	return append([]string{p.File}, p.interpreters...)
}

func resolveProgram(cfg config.Config, pol config.Policy, search search, configured map[string]string, hostPath string) (Program, *fault.Fault) {
	if cfg.Command == "" {
		return Program{}, nil
	}
	name, args := cfg.Command, slices.Concat(cfg.Args, cfg.ExtraArgs)
	if cfg.Shell != config.NoShell {
		var problem *fault.Fault
		if name, args, problem = shellCommand(cfg.Shell, name, args); problem != nil {
			return Program{}, problem
		}
	}
	file, problem := search.Find(name)
	if problem != nil && cfg.Shell != config.NoShell && runtime.GOOS == "windows" {
		problem.Remedy(`Set "shell" to "cmd" or "pwsh", or install that shell; Git for Windows has sh and bash.`)
	}
	if problem != nil {
		return Program{}, problem
	}
	if pol.ListsCommands() {
		file, problem = pol.CheckCommand(file)
		trustedPath := append(filepath.SplitList(hostPath+string(os.PathListSeparator)+defaultPath), filepath.Dir(file))
		if problem = cmp.Or(problem, pol.CheckEnv(configured, trustedPath)); problem != nil {
			return Program{}, problem
		}
		name = file
	}
	interpreters, needsShell, problem := search.Inspect(file, args)
	switch {
	case problem != nil:
		return Program{}, problem.Under(fault.CheckCommandUnresolvable)
	case needsShell:
		return Program{File: file, interpreters: interpreters, execPath: Shell, args: append([]string{"sh", file}, args...)}, nil
	case strings.HasPrefix(name, "~"):
		name = file
	}
	program := Program{File: file, interpreters: interpreters, execPath: file, args: append([]string{name}, args...)}
	if runtime.GOOS == "windows" {
		return throughCmd(program)
	}
	return program, nil
}

// inspectBinary says why the system would refuse the program. It is too slow for every run.
func (p Plan) InspectBinary() (problem *fault.Fault) {
	_ = p.User.Do(func() { problem = inspectBinary(p.Program.File) }) // Resolve has shown that this works.
	return problem
}
