package plugin

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/lookup"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/paths"
)

func (p *plan) resolveCommand() {
	if p.config.Command == "" {
		return
	}
	search := lookup.Search{Anchors: paths.Anchors{Home: p.home, Base: p.cwd}, Path: p.env.all["PATH"]}
	name, args := p.config.Command, slices.Concat(p.config.Args, p.config.ExtraArgs)
	if p.config.Shell {
		// A form's text area ends its lines with CRLF. The word after the line becomes $0.
		name, args = lookup.Shell, append([]string{"-c", strings.ReplaceAll(name, "\r\n", "\n"), "sh"}, args...)
	}
	program, problem := search.Find(name)
	if p.fail(checkCommandUnresolvable, problem) {
		return
	}
	if p.policy.ListsCommands() {
		program, problem = p.policy.JudgeCommand(program)
		trustedPath := append(filepath.SplitList(p.env.hostPath+string(os.PathListSeparator)+lookup.DefaultPath), filepath.Dir(program))
		if p.fail(checkPolicyDenied, cmp.Or(problem, p.policy.JudgeEnv(p.config.Env, trustedPath))) {
			return
		}
		name = program
	}
	interpreters, needsShell, problem := search.Inspect(program, args)
	if p.fail(checkCommandUnresolvable, problem) {
		return
	}
	p.program, p.interpreters = program, interpreters
	p.job.Command.Path, p.job.Command.Args = program, append([]string{name}, args...)
	if strings.HasPrefix(name, "~") {
		p.job.Command.Args[0] = program
	}
	if needsShell {
		p.job.Command.Path, p.job.Command.Args = lookup.Shell, append([]string{"sh", program}, args...)
	}
}
