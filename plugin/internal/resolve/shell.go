package resolve

import (
	"runtime"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// shellCommand returns the program and the arguments that run a line. The arguments are never spliced into it.
func shellCommand(shell config.Shell, line string, args []string) (string, []string, *fault.Fault) {
	line = strings.ReplaceAll(line, "\r\n", "\n") // A form's text area ends its lines with CRLF.
	switch {
	case shell == config.ShellSh: // The word after the line becomes $0.
		return Shell, append([]string{"-c", line, "sh"}, args...), nil
	case shell == config.ShellBash:
		return "bash", append([]string{"-e", "-o", "pipefail", "-c", line, "bash"}, args...), nil
	case runtime.GOOS != "windows":
		return "", nil, fault.New(shared.CodeInvalidConfig, "Invalid config: shell is %q, which is only for Windows.", shell).Remedy(`Use true or "bash".`)
	case len(args) > 0:
		return "", nil, fault.New(shared.CodeInvalidConfig, "Invalid config: %s would take args for code.", shell).Remedy("Pass the values in env.")
	case shell == config.ShellPwsh:
		return "pwsh", []string{"-NoProfile", "-NonInteractive", "-Command", line}, nil
	case strings.Contains(strings.TrimSpace(line), "\n"):
		return "", nil, fault.New(shared.CodeInvalidConfig, "Invalid config: cmd would run only the first line of command.").Remedy("Join the lines with &&.")
	default:
		return "cmd", []string{"/d", "/c", strings.TrimSpace(line)}, nil
	}
}
