package resolve

import (
	"cmp"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// perString is what the system counts beyond a string's bytes: its terminator and a pointer to it.
const perString = 9

// withinExecLimits leaves out the optional variables that the system cannot take, or names a value that does not fit.
func withinExecLimits(env environment, program Program) (environment, *fault.Fault) {
	maxString, maxTotal := ExecLimits()
	total := len(program.execPath) + perString
	for _, arg := range program.args {
		total += len(arg) + perString
		if len(arg) > maxString {
			return env, tooLarge("An argument in args, or the shell line, is", len(arg), maxString)
		}
	}
	size := func(name string) int { return len(name) + 1 + len(env.values[name]) }
	longest := 0
	for name := range env.values {
		total, longest = total+size(name)+perString, max(longest, size(name))
	}
	if total <= maxTotal && longest <= maxString {
		return env, nil
	}
	env = env.clone()
	for _, name := range slices.SortedFunc(slices.Values(env.optional), func(a, b string) int { return cmp.Compare(size(b), size(a)) }) {
		if _, set := env.values[name]; set && (size(name) > maxString || total > maxTotal) {
			total -= size(name) + perString
			delete(env.values, name)
		}
	}
	for name := range env.values {
		if size(name) > maxString {
			return env, tooLarge("The environment value "+name+" is", size(name), maxString)
		}
	}
	if total > maxTotal {
		return env, tooLarge("Together, the parameters, args and env are", total, maxTotal)
	}
	return env, nil
}

func tooLarge(what string, size, limit int) *fault.Fault {
	return fault.New(shared.CodeInvalidConfig, "%s too large for the operating system: %d bytes, over its limit of %d.", what, size, limit).
		Remedy("Pass large input in stdin or in a file.")
}
