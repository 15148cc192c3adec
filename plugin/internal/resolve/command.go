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
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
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

func resolveProgram(
	cfg config.Config, pol config.Policy, search search, configured map[string]string, hostPath string,
) (Program, *fault.Fault) {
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
		return Program{File: file, interpreters: interpreters, execPath: Shell, args: append([]string{"sh", file}, args...)},
			nil
	case strings.HasPrefix(name, "~"):
		name = file
	}
	program := Program{File: file, interpreters: interpreters, execPath: file, args: append([]string{name}, args...)}
	if runtime.GOOS == "windows" {
		return throughCmd(program)
	}
	return program, nil
}

// InspectBinary says why the system would refuse the program. It is too slow for every run.
func (p Plan) InspectBinary() (problem *fault.Fault) {
	_ = p.User.Do(func() { problem = inspectBinary(p.Program.File) }) // Resolve has shown that this works.
	return problem
}

// shellCommand returns the program and the arguments that run a line. The arguments are never spliced into it.
func shellCommand(shell config.Shell, line string, args []string) (string, []string, *fault.Fault) {
	line = strings.ReplaceAll(line, "\r\n", "\n") // A form's text area ends its lines with CRLF.
	switch {
	case shell == config.ShellSh: // The word after the line becomes $0.
		return Shell, append([]string{"-c", line, "sh"}, args...), nil
	case shell == config.ShellBash:
		return "bash", append([]string{"-e", "-o", "pipefail", "-c", line, "bash"}, args...), nil
	case runtime.GOOS != "windows":
		return "", nil,
			fault.New(shared.CodeInvalidConfig, "Invalid config: shell is %q, which is only for Windows.", shell).
				Remedy(`Use true or "bash".`)
	case len(args) > 0:
		return "", nil,
			fault.New(shared.CodeInvalidConfig, "Invalid config: %s would take args for code.", shell).
				Remedy("Pass the values in env.")
	case shell == config.ShellPwsh:
		return "pwsh", []string{"-NoProfile", "-NonInteractive", "-Command", line}, nil
	case strings.Contains(strings.TrimSpace(line), "\n"):
		return "", nil,
			fault.New(shared.CodeInvalidConfig, "Invalid config: cmd would run only the first line of command.").
				Remedy("Join the lines with &&.")
	default:
		return "cmd", []string{"/d", "/c", strings.TrimSpace(line)}, nil
	}
}

// throughCmd spells out the command line of a batch file, or of cmd.exe itself. That program knows no backslash before
// a quote, and takes & in a bare path for the start of another command.
func throughCmd(p Program) (Program, *fault.Fault) {
	name, args := strings.ToLower(filepath.Base(p.File)), p.args[1:]
	switch at := slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "/c") }); {
	case strings.HasSuffix(name, ".bat") || strings.HasSuffix(name, ".cmd"):
		if strings.Contains(p.File, "%") {
			return Program{},
				fault.New(shared.CodeInvalidConfig, "Batch file %s cannot be run, because cmd would expand the %% in its path.", p.File).
					Remedy("Move it.")
		}
		p.execPath = filepath.Join(cmp.Or(os.Getenv("SystemRoot"), `C:\Windows`), "System32", "cmd.exe")
		p.args = []string{
			"cmd",
			"/d",
			"/v:off",
			"/s",
			"/c",
			`"` + strings.Join(append([]string{`"` + p.File + `"`}, quotedForCmd(args)...), " ") + `"`,
		}
	case name == "cmd.exe" && at >= 0:
		line := strings.Join(quotedForCmd(args[at+1:]), " ")
		if len(args) == at+2 {
			line = args[at+1]
		}
		p.args = slices.Concat([]string{"cmd"}, args[:at], []string{"/s", "/c", `"` + line + `"`})
	default:
		return p, nil
	}
	p.verbatim = true
	return p, nil
}

func quotedForCmd(args []string) []string {
	quoted := slices.Clone(args)
	for i, arg := range args {
		if arg == "" || strings.ContainsAny(arg, " \t") && !strings.Contains(arg, `"`) {
			quoted[i] = `"` + arg + `"`
		}
	}
	return quoted
}
