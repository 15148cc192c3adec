package fault

import (
	"fmt"
	"slices"
)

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
	f.Faults, f.Warnings, f.LeftOut = append(f.Faults, more.Faults...), append(f.Warnings, more.Warnings...), append(f.LeftOut, more.LeftOut...)
}

// Clone returns findings that can grow apart from these.
func (f *Findings) Clone() Findings {
	return Findings{slices.Clone(f.Faults), slices.Clone(f.Warnings), slices.Clone(f.LeftOut)}
}

// Failed reports whether there is a fault.
func (f *Findings) Failed() bool { return len(f.Faults) > 0 }
