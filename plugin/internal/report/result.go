package report

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const megabyte = 1 << 20

// Refuse is the result of a plan that has a fault.
func (r *Recorder) Refuse(findings fault.Findings) shared.Result {
	r.warnAll(findings.Warnings)
	return r.refusal(findings.Faults[0])
}

func (r *Recorder) refusal(problem *fault.Fault) shared.Result {
	result := shared.Refusal(problem.Code, r.forDisplay(problem.String()))
	result.ResultJSON, result.AdapterVersion = r.details(nil, spec.Outcome{}, nil), r.version
	return result
}

// ReadResult takes the end of the output, and reads what the command reported. It is the first step after a run.
func (r *Recorder) ReadResult(plan spec.Resolved, outcome spec.Outcome) {
	r.pass(r.stdout.mask.Flush(), r.stderr.mask.Flush())
	if outcome.Survivors {
		r.Warn("A process of this run could not be killed: it is stuck in the kernel, or belongs to another user.")
	}
	if len(outcome.Stopped) > 0 && outcome.Reason == spec.Exited {
		r.Warn(fmt.Sprintf("Stopped what the command had left running: %s.", strings.Join(outcome.Stopped, ", ")))
	}
	if len(outcome.Cut) > 0 {
		r.LeaveOut(fmt.Sprintf(
			"Stopped %s while it was still reading a pipe, so what it writes may be incomplete. It gets graceSec to finish after the command has exited.",
			strings.Join(outcome.Cut, ", "),
		))
	}
	if outcome.Network.Unsent {
		r.LeaveOut(
			"A connection was cut after the command had ended, with data that the machine's proxy or a key's origin had not taken yet.",
		)
	}
	r.declared, r.fallbackSummary, r.invalid = r.hear(plan, outcome)
}

// Conclude joins what was observed with what the command reported. The report can fail a run, never rescue one.
func (r *Recorder) Conclude(ctx context.Context, plan spec.Resolved, outcome spec.Outcome) shared.Result {
	claimed, invalid := r.declared.Result, r.invalid

	result := claimed
	result.Summary = head(claimed.Summary, maxSummaryBytes)
	result.ExitCode, result.Signal = nil, ""
	if status := outcome.Status; status != nil && status.Signal != 0 {
		result.Signal = shared.Signal(spec.SignalName(status.Signal))
	} else if status != nil {
		result.ExitCode = &status.Code
	}
	result.TimedOut = outcome.Reason == spec.TimedOut || outcome.Reason == spec.Idle
	problem := explainEnd(ctx, plan, outcome, claimed, r.clues)
	if result.TimedOut && r.hasAnswered {
		problem.Remedy("The agent had answered, but did not exit. Its work may be done, so read its answer before you " +
			"run it again. Something that it started, such as an MCP server, may have kept it alive.")
	}
	if invalid != nil {
		result.Question, result.Subtasks, result.TaskStatus = nil, nil, ""
		if problem == nil {
			problem, result.ErrorFamily = invalid, ""
		} else {
			r.LeaveOut(invalid.String())
		}
	}
	if problem == nil && r.files.returning != nil {
		problem = r.files.returning.lost
	}
	if problem == nil {
		result.State, problem = r.newState(outcome.State)
	}
	if problem != nil {
		result.ErrorCode, result.ErrorMessage = problem.Code, r.forDisplay(problem.String())
	}
	result.LeftOut = r.leftOut
	result.Summary = summarize(result.Summary, result.ErrorMessage, r.fallbackSummary, r.stderrToShow(result))
	if result.ErrorCode == shared.CodeReportedFailure && claimed.ExitCode != nil {
		result.ExitCode = claimed.ExitCode
	}
	result.Duration, result.CPU, result.PeakMemoryBytes, result.AdapterVersion = outcome.Duration, outcome.CPU,
		outcome.PeakMemory, r.version
	result.ResultJSON = r.details(r.declared.Details, outcome, plan.Job.Command.Sandbox)
	return result
}

// details builds resultJson: the adapter's own keys, over those that the command reported.
func (r *Recorder) details(
	reported map[string]json.RawMessage, outcome spec.Outcome, box *spec.Sandbox,
) json.RawMessage {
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
		text, cut := stream.Text(r.captureBytes)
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
	var missing []shared.LeftOutFile
	if r.files.reach != nil {
		for _, file := range r.files.reach.missing {
			missing = append(missing, shared.LeftOutFile{Name: r.masker.Text(file.Name), IsEmpty: file.IsEmpty})
		}
	}
	setIf(missing != nil, shared.FilesLeftOutKey, missing)
	if box != nil {
		details["sandbox"] = box.Name()
	}
	if len(r.warnings) > 0 {
		details["adapterWarnings"] = r.warnings
	}
	encoded, _ := json.Marshal(details) // It holds only JSON values.
	return encoded
}

// plain returns the end of a stream as text. Removing control sequences can join the halves of a secret.
func (r *Recorder) plain(stream *capture) string {
	text, _ := stream.Text(stream.Limit)
	if cleaned := scan.PlainText(text); cleaned != text {
		text = r.masker.Text(cleaned)
	}
	return strings.TrimSpace(text)
}

// summarize returns the reported summary. Without one, it returns the error message, if any, and the end of stdout.
// stderr has room of its own, so that neither can push it out.
func summarize(reported, errorMessage, stdout, stderr string) string {
	room := maxSummaryBytes - len(stderr)
	if reported != "" {
		return strings.TrimSpace(head(reported, room) + stderr)
	}
	start := errorMessage + stderr
	if start != "" {
		start += "\n\n"
	}
	stdout = stdout[max(0, len(stdout)-(maxSummaryBytes-len(start))):]
	return strings.TrimSpace(start + strings.ToValidUTF8(stdout, ""))
}

// stderrToShow returns the end of a failed run's stderr as a paragraph and a Markdown code block, or nothing if the
// error message says it all.
func (r *Recorder) stderrToShow(result shared.Result) string {
	if result.ErrorCode == "" || result.ErrorCode == shared.CodeCancelled {
		return ""
	}
	text := r.plain(&r.stderr)
	if strings.Contains(result.ErrorMessage, text) {
		return ""
	}
	if len(text) > stderrClueBytes {
		text = strings.ToValidUTF8(text[len(text)-stderrClueBytes:], "")
		if _, wholeLines, found := strings.Cut(text, "\n"); found {
			text = wholeLines
		}
	}
	// A zero-width space keeps the text from ending its block.
	text = strings.ReplaceAll(text, "```", "``\u200b`\u200b")
	return "\n\nThe end of stderr:\n\n```\n" + text + "\n```"
}

// clues returns the end of stderr, and the line that names the cause of a failure. A crash counts on stdout too, where
// a script may have sent its stderr.
func (r *Recorder) clues() (stderr, line string) {
	stderr = r.plain(&r.stderr)
	line, _ = findCause(stderr)
	if line == "" {
		if crash, crashed := findCause(r.plain(&r.stdout)); crashed {
			line = crash
		}
	}
	return stderr[max(0, len(stderr)-stderrClueBytes):], head(line, maxCauseBytes)
}

// databaseParts are the endings of files in which SQLite, DuckDB and dbm keep data that the main file lacks.
var databaseParts = []string{"-wal", "-journal", ".wal", ".db", ".dat", ".dir", ".pag"}

func isDatabasePart(name string) bool {
	return slices.Contains(databaseParts, strings.TrimPrefix(name, spec.StateName))
}

// newState is for a run that has succeeded so far, and was given a state file.
func (r *Recorder) newState(file *spec.ResultFile) ([]byte, *fault.Fault) {
	const kept = "The old state is kept."
	switch {
	case file == nil:
		return nil, nil
	case file.TooLarge:
		return nil, fault.New(shared.CodeLimitExceeded, "The state file is over the limit of 1 MiB. %s", kept)
	case file.Problem != "":
		return nil, fault.New(shared.CodeInvalidResult, "The state file %s. %s", file.Problem, kept)
	case !file.Exists:
		return nil,
			fault.New(shared.CodeInvalidResult, "The state file was deleted. %s", kept).Remedy("To start anew, leave it empty.")
	case slices.ContainsFunc(file.Beside, isDatabasePart):
		return nil, fault.New(shared.CodeInvalidResult, "A part of the state is in %s, beside the state file, and only that one file is saved. %s",
			file.Beside[slices.IndexFunc(file.Beside, isDatabasePart)], kept).
			Remedy("Close the database before the script ends, and use one that is a single file.")
	}
	if strays := slices.DeleteFunc(file.Beside, r.files.wasAttached); len(strays) > 0 {
		r.LeaveOut(
			fmt.Sprintf("Only the state file is saved, and not what was left beside it: %s.", strings.Join(strays, ", ")))
	}
	return append([]byte{}, file.Data...), nil
}
