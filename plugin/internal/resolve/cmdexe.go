package resolve

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// throughCmd spells out the command line of a batch file, or of cmd.exe itself. That program knows no backslash before a
// quote, and takes & in a bare path for the start of another command.
func throughCmd(p Program) (Program, *fault.Fault) {
	name, args := strings.ToLower(filepath.Base(p.File)), p.args[1:]
	switch at := slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "/c") }); {
	case strings.HasSuffix(name, ".bat") || strings.HasSuffix(name, ".cmd"):
		if strings.Contains(p.File, "%") {
			return Program{}, fault.New(shared.CodeInvalidConfig, "Batch file %s cannot be run, because cmd would expand the %% in its path.", p.File).Remedy("Move it.")
		}
		p.execPath = filepath.Join(cmp.Or(os.Getenv("SystemRoot"), `C:\Windows`), "System32", "cmd.exe")
		p.args = []string{"cmd", "/d", "/v:off", "/s", "/c", `"` + strings.Join(append([]string{`"` + p.File + `"`}, quotedForCmd(args)...), " ") + `"`}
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
