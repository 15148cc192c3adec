package host

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// withPlainNames gives each input an absolute path, and a name that is safe in a folder and in a shell's glob.
func withPlainNames(req shared.Request) shared.Request {
	req.Inputs, req.Subtasks = plainInputs(req.Inputs), slices.Clone(req.Subtasks)
	for i := range req.Subtasks {
		req.Subtasks[i].Inputs = plainInputs(req.Subtasks[i].Inputs)
	}
	return req
}

// plainInputs numbers all but the first of one name.
func plainInputs(inputs []shared.Input) []shared.Input {
	inputs = slices.Clone(inputs)
	taken := map[string]int{}
	for i, input := range inputs {
		plain := plainName(input.Name)
		name, extension := plain, path.Ext(plain)
		for taken[strings.ToLower(name)] > 0 {
			taken[strings.ToLower(plain)]++
			name = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(plain, extension), taken[strings.ToLower(plain)], extension)
		}
		taken[strings.ToLower(name)] = 1
		inputs[i].Name = name
		if absolute, err := filepath.Abs(input.Path); err == nil {
			inputs[i].Path = absolute
		}
	}
	return inputs
}

// misleading names would be hidden, be taken for an option, or be that of a sub-task's folder.
var misleading = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^([.-]|subtask-\d+$|$)`) })

func plainName(name string) string {
	const maxBytes, maxExtensionBytes = 200, 20
	name = strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' || unicode.IsControl(r) || runtime.GOOS == "windows" && strings.ContainsRune(`<>:"|?*`, r) {
			return '_'
		}
		return r
	}, name)
	if extension := path.Ext(name); len(name) > maxBytes {
		name = strings.ToValidUTF8(name[:maxBytes]+extension[:min(len(extension), maxExtensionBytes)], "")
	}
	if misleading().MatchString(name) || !filepath.IsLocal(name) {
		return "_" + name
	}
	return name
}

// tooManyInputs returns the result for a request whose inputs are past their limits.
func tooManyInputs(req shared.Request) (shared.Result, bool) {
	inputs := allInputs(req)
	if len(inputs) > shared.MaxInputFiles {
		return shared.Refusal(shared.CodeInvalidConfig,
			fmt.Sprintf("The run has %d input files, and may have %d. Put them in an archive.", len(inputs), shared.MaxInputFiles)), true
	}
	var size int64
	for _, input := range inputs {
		if info, err := os.Stat(input.Path); err == nil { // Otherwise the adapter says what is wrong.
			size += info.Size()
		}
	}
	if size > shared.MaxInputBytes {
		return shared.Refusal(shared.CodeInvalidConfig,
			fmt.Sprintf("The run's input files have %d MiB, and may have 2 GiB together. Pass their paths instead.", size>>20)), true
	}
	return shared.Result{}, false
}

func allInputs(req shared.Request) []shared.Input {
	inputs := slices.Clip(req.Inputs)
	for _, subtask := range req.Subtasks {
		inputs = append(inputs, subtask.Inputs...)
	}
	return inputs
}
