package resolve

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const megabyte = 1 << 20

// limits are a config's, in the system's units.
type limits struct {
	run                  spec.Limits
	openFiles, fileBytes uint64
}

func resolveLimits(wanted spec.ConfigLimits) (limits, *fault.Fault) {
	for name := range wanted {
		if name != spec.OutputMB && !spec.CanConfine {
			return limits{}, needsLinux("limits." + name)
		}
	}
	// Rounding up keeps a tiny limit from becoming none.
	scaled := func(name string, unit float64) int64 { return int64(math.Ceil(wanted[name] * unit)) }
	return limits{
		run: spec.Limits{
			MemoryBytes: scaled(spec.MemoryMB, megabyte),
			OutputBytes: scaled(spec.OutputMB, megabyte),
			Processes:   int(wanted[spec.Processes]),
			CPU:         time.Duration(scaled(spec.CPUSec, float64(time.Second))),
		},
		openFiles: uint64(wanted[spec.OpenFiles]),
		fileBytes: uint64(scaled(spec.FileSizeMB, megabyte)),
	}, nil
}

func needsLinux(key string) *fault.Fault {
	return fault.New(shared.CodeSandboxUnavailable, "%s cannot be enforced by this build for %s.", key, runtime.GOOS).
		Remedy("Remove it, or run on Linux.")
}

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

// resolveUser returns nil when the run keeps the plugin's own user.
func resolveUser(name string) (*process.User, *fault.Fault) {
	if name == "" {
		return nil, nil
	}
	if !spec.CanConfine {
		return nil, needsLinux("user").Under(fault.CheckUser)
	}
	user, err := process.LookupUser(name)
	switch self := os.Geteuid(); {
	case err != nil:
		return nil, fault.New(shared.CodeInvalidConfig, "Invalid config: user is %q, which is %v.", name, err).
			Remedy("Create the account, or give uid:gid.").Under(fault.CheckUser)
	case self == 0:
		return user, nil
	case user.UID == self && user.GID == os.Getegid():
		return nil, nil
	default:
		return nil,
			fault.New(shared.CodeSandboxUnavailable, "Running as user %s needs a plugin that runs as root, and this one has uid %d.", name, self).
				Remedy("Remove user, or start the host as root.").
				Under(fault.CheckUser)
	}
}
