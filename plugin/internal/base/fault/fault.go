// Package fault is the error that keeps a run from starting.
package fault

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Fault says what was found and what to do about it.
type Fault struct {
	Code    shared.ErrorCode
	Message string
	Hint    string
	check   string
}

// New returns a fault with a formatted message.
func New(code shared.ErrorCode, format string, args ...any) *Fault {
	return &Fault{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Cancelled ends the sentence with the cause of the context's end, if it has one.
func Cancelled(ctx context.Context, sentence string) *Fault {
	//nolint:errorlint // A wrapping error says more.
	if cause := context.Cause(ctx); cause != nil && cause != context.Canceled {
		return New(shared.CodeCancelled, "%s: %v.", sentence, cause)
	}
	return New(shared.CodeCancelled, "%s.", sentence)
}

// Remedy adds what to do.
func (f *Fault) Remedy(format string, args ...any) *Fault {
	f.Hint = fmt.Sprintf(format, args...)
	return f
}

// String joins the message and the remedy.
func (f *Fault) String() string {
	return strings.TrimSpace(f.Message + " " + f.Hint)
}

// Position returns where in a JSON document a syntax error is.
func Position(document []byte, err error) (line, column int) {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		document = document[:min(max(int(syntax.Offset)-1, 0), len(document))]
	}
	return 1 + bytes.Count(document, []byte("\n")), 1 + utf8.RuneCount(document[bytes.LastIndexByte(document, '\n')+1:])
}

// Cause strips the operation and path from a file error, for a message that names the path itself.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Findings are what is wrong with a request.
type Findings struct {
	Faults   []*Fault
	Warnings []string
	// LeftOut are sentences for the task, about what the run is to go without.
	LeftOut []string
}

// Fail records the problem, if there is one, and reports whether there was.
func (f *Findings) Fail(problem *Fault) bool {
	if problem != nil {
		f.Faults = append(f.Faults, problem)
	}
	return problem != nil
}

// Warn records a sentence about something that does not keep the run from starting.
func (f *Findings) Warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// LeaveOut records a sentence about something that the run is to go without.
func (f *Findings) LeaveOut(format string, args ...any) {
	f.LeftOut = append(f.LeftOut, fmt.Sprintf(format, args...))
}

// Add records the findings of a step.
func (f *Findings) Add(more Findings) {
	f.Faults, f.Warnings, f.LeftOut = append(f.Faults, more.Faults...), append(f.Warnings, more.Warnings...),
		append(f.LeftOut, more.LeftOut...)
}

// Failed reports whether there is a fault.
func (f *Findings) Failed() bool { return len(f.Faults) > 0 }

// Retry says how often to try a step.
type Retry struct {
	// Attempts is 0 for no limit.
	Attempts int
	// Pause returns the wait after an attempt, which is counted from 1. Without it there is none.
	Pause func(attempt int) time.Duration
	// While reports whether an error is worth another attempt. Without it, each is.
	While func(error) bool
}

// Do calls try until it succeeds, the attempts are used up, or ctx ends. It returns the last error of try.
func (r Retry) Do(ctx context.Context, try func(attempt int) error) error {
	for attempt := 1; ; attempt++ {
		err := try(attempt)
		if err == nil || attempt == r.Attempts || ctx.Err() != nil || r.While != nil && !r.While(err) {
			return err
		}
		if r.Pause != nil {
			select {
			case <-time.After(r.Pause(attempt)):
			case <-ctx.Done():
				return err
			}
		}
	}
}

// Every returns a Pause that is always the same.
func Every(pause time.Duration) func(int) time.Duration {
	return func(int) time.Duration { return pause }
}

// The codes of environment checks. The first six are also the built-in adapter's.
const (
	CheckCommandMissing      = "process_command_missing"
	CheckCommandPresent      = "process_command_present"
	CheckCwdValid            = "process_cwd_valid"
	CheckCwdInvalid          = "process_cwd_invalid"
	CheckCommandResolvable   = "process_command_resolvable"
	CheckCommandUnresolvable = "process_command_unresolvable"

	checkConfig        = "process_config_invalid"
	CheckConfigWarning = "process_config_warning"
	CheckTooLarge      = "process_value_too_large"
	checkConfinement   = "process_confinement_unavailable"
	CheckSandbox       = "process_sandbox"
	CheckInherited     = "process_credentials_inherited"
	CheckLimits        = "process_limits"
	CheckUser          = "process_user"
	CheckPolicy        = "process_policy"
	checkPolicyDenied  = "process_policy_denied"
	CheckTarget        = "process_target"
	CheckAdapter       = "process_adapter_version"
)

var usualChecks = map[shared.ErrorCode]string{
	shared.CodeCwdInvalid:           CheckCwdInvalid,
	shared.CodeCommandNotFound:      CheckCommandUnresolvable,
	shared.CodeCommandNotExecutable: CheckCommandUnresolvable,
	shared.CodeSandboxUnavailable:   checkConfinement,
	shared.CodePolicyDenied:         checkPolicyDenied,
}

// Under names the check that reports the fault, where that is not the usual one for its code. f may be nil.
func (f *Fault) Under(check string) *Fault {
	if f != nil {
		f.check = check
	}
	return f
}

// Check returns the code under which an environment test reports the fault.
func (f *Fault) Check() string {
	return cmp.Or(f.check, usualChecks[f.Code], checkConfig)
}
