package record

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const megabyte = 1 << 20

// Refuse is the result of a plan that has a fault.
func (r *Record) Refuse(plan resolve.Plan) shared.Result {
	r.warnAll(plan.Warnings)
	return r.refusal(plan.Faults[0])
}

func (r *Record) refusal(problem *fault.Fault) shared.Result {
	result := shared.Refusal(problem.Code, r.forDisplay(problem.String()))
	result.ResultJSON, result.AdapterVersion = r.details(nil, job.Outcome{}, nil), r.version
	return result
}

// Conclude joins what was observed with what the command reported. The report can fail a run, never rescue one.
// It calls cleanUp when it needs the private directory no more.
func (r *Record) Conclude(ctx context.Context, plan resolve.Plan, outcome job.Outcome, cleanUp func() error) shared.Result {
	if outcome.Failure != nil {
		return r.refusal(explainStart(ctx, plan, outcome.Failure))
	}
	r.pass(r.stdout.mask.Flush(), r.stderr.mask.Flush())
	if outcome.Survivors {
		r.Warn("A process of this run could not be killed: it is stuck in the kernel, or belongs to another user.")
	}
	if len(outcome.Stopped) > 0 && outcome.Reason == job.Exited {
		r.Warn(fmt.Sprintf("Stopped what the command had left running: %s.", strings.Join(outcome.Stopped, ", ")))
	}
	if len(outcome.Cut) > 0 {
		r.LeaveOut(fmt.Sprintf("Stopped %s while it was still reading a pipe, so what it writes may be incomplete. It gets graceSec to finish after the command has exited.", strings.Join(outcome.Cut, ", ")))
	}
	if outcome.Network.Unsent {
		r.LeaveOut("A connection was cut after the command had ended, with data that the machine's proxy or a key's origin had not taken yet.")
	}
	report, text, invalid := r.hear(plan, outcome)
	if outcome.Reason != job.Cancelled {
		r.attach(plan, report.Attachments, outcome.DirLeft)
	}
	r.files.release()
	if err := cleanUp(); err != nil {
		r.Warn(fmt.Sprintf("The run's private directory %s could not be removed: %v.", plan.Job.Dir.Path, err))
	}
	claimed := report.Result

	result := claimed
	result.Summary = head(claimed.Summary, maxSummaryBytes)
	result.ExitCode, result.Signal = nil, ""
	if status := outcome.Status; status != nil && status.Signal != 0 {
		result.Signal = shared.Signal(job.SignalName(status.Signal))
	} else if status != nil {
		result.ExitCode = &status.Code
	}
	result.TimedOut = outcome.Reason == job.TimedOut || outcome.Reason == job.Idle
	problem := explainEnd(ctx, plan, outcome, claimed, r.clues)
	if invalid != nil {
		result.Question, result.Subtasks, result.TaskStatus = nil, nil, ""
		if problem == nil {
			problem, result.ErrorFamily = invalid, ""
		} else {
			r.LeaveOut(invalid.String())
		}
	}
	if problem == nil {
		result.State, problem = r.newState(outcome.State)
	}
	if problem != nil {
		result.ErrorCode, result.ErrorMessage = problem.Code, r.forDisplay(problem.String())
	}
	result.LeftOut = r.leftOut
	result.Summary = summarize(result.Summary, result.ErrorMessage, text, r.stderrToShow(result))
	if result.ErrorCode == shared.CodeReportedFailure && claimed.ExitCode != nil {
		result.ExitCode = claimed.ExitCode
	}
	result.Duration, result.CPU, result.PeakMemoryBytes, result.AdapterVersion = outcome.Duration, outcome.CPU, outcome.PeakMemory, r.version
	result.ResultJSON = r.details(report.Details, outcome, plan.Job.Command.Sandbox)
	return result
}

// details builds resultJson: the adapter's own keys, over those that the command reported.
func (r *Record) details(reported map[string]json.RawMessage, outcome job.Outcome, box *sandbox.Spec) json.RawMessage {
	details := map[string]any{}
	for key, value := range reported {
		details[key] = value
	}
	setIf := func(applies bool, key string, value any) {
		delete(details, key)
		if applies {
			details[key] = value
		}
	}
	for name, stream := range map[string]*capture{"stdout": &r.stdout, "stderr": &r.stderr} {
		text, cut := stream.text(r.captureBytes)
		details[name] = text
		setIf(cut, name+"Truncated", true)
	}
	details["adapterVersion"] = r.version
	details["cpuSec"] = math.Round(outcome.CPU.Seconds()*1000) / 1000
	neverRan := outcome.Reason == 0
	setIf(outcome.PeakMemory > 0 || neverRan, "peakMemoryMB", math.Round(float64(outcome.PeakMemory)/megabyte*10)/10)
	signal := 0
	if outcome.Status != nil {
		signal = int(outcome.Status.Signal)
	}
	setIf(signal != 0, "signalNumber", signal)
	if box != nil {
		details["sandbox"] = box.Name()
	}
	if len(r.warnings) > 0 {
		details["adapterWarnings"] = r.warnings
	}
	encoded, _ := json.Marshal(details) // It holds only JSON values.
	return encoded
}
