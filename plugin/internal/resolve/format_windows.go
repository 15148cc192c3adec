package resolve

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Shell is the program that runs shell lines. Git for Windows has one.
const Shell = "sh"

// defaultPath is the PATH of a run that has none.
const defaultPath = `C:\Windows\System32;C:\Windows`

var extensions = []string{".com", ".exe", ".bat", ".cmd"}

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

func spellings(path string) []string {
	if slices.Contains(extensions, extension(path)) {
		return []string{path}
	}
	names := make([]string, len(extensions))
	for i, suffix := range extensions {
		names[i] = path + suffix
	}
	return names
}

// Inspect refuses the arguments that cmd.exe would take for code when it runs a batch file.
func (search) Inspect(path string, args []string) (interpreters []string, needsShell bool, problem *fault.Fault) {
	isBatch := extension(path) == ".bat" || extension(path) == ".cmd"
	if isBatch && strings.ContainsAny(strings.Join(args, ""), "&|<>^%!\"()\r\n") {
		return nil, false, fault.New(shared.CodeInvalidConfig, "Batch file %s cannot take these args literally.", path).
			Remedy("Pass values with special characters in env.")
	}
	return nil, false, nil
}

// inspectBinary has nothing to add on Windows.
func inspectBinary(string) *fault.Fault { return nil }
