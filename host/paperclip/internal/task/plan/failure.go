package plan

import (
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/gather"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// exitTempFail is EX_TEMPFAIL of sysexits.h.
const exitTempFail = 75

// AsksForRetry returns the family of a failure that Paperclip would retry, or nothing.
func AsksForRetry(result shared.Result) string {
	switch {
	case result.ErrorCode == "", result.ErrorCode == shared.CodeCancelled:
		return ""
	case result.ErrorFamily == "transient_upstream", result.ErrorFamily == "provider_quota":
		return result.ErrorFamily
	case result.ErrorFamily == "" && result.ExitCode != nil && *result.ExitCode == exitTempFail:
		return "transient_upstream"
	default:
		return ""
	}
}

func (p *planner) fail() {
	result, view := p.result, p.view
	if result.ErrorCode != shared.CodeDeliveryFailed && (result.Question != nil || len(result.Subtasks) > 0 || result.TaskStatus != "") {
		p.note("The run failed, so its question, subtasks and taskStatus were not acted on.")
	}
	p.Standing.State, p.Standing.Cause, p.Standing.RetryAt = failedState(result), result.ErrorMessage, retryTime(result.RetryNotBefore)
	mayRetry := !p.run.Late && !p.run.IsLastTry && p.Standing.Retries < gather.MaxRetries && (p.run.View == nil || p.isFree())
	if AsksForRetry(result) != "" && (p.run.SafeToRepeat || result.NotStarted) && mayRetry {
		p.Standing.State, p.Retries = record.Retry, true
		p.note("This was attempt %d. The run will be tried again.", p.Standing.Inputs.Attempt)
		return
	}
	p.cancelSubtasks()
	if !p.isFree() || issue.HasEnded(view.Status) {
		return
	}
	if !view.IsReviewer && !view.StatusSet {
		p.setStatus(issue.Blocked, "The last run failed: "+result.ErrorMessage)
	}
	if view.ParentWaits {
		p.Steps = append(p.Steps, Step{
			Kind: TellParent, Key: "parent", Purpose: "tell the parent task", IsOptional: true,
			Text: fmt.Sprintf("The sub-task %s failed.\n\n%s", view.Name, result.ErrorMessage),
		})
	}
}

func failedState(result shared.Result) record.State {
	switch {
	case result.NotStarted:
		return record.Unstarted
	case result.ErrorCode == shared.CodeCancelled, result.ErrorCode == shared.CodePluginLost:
		return record.Interrupted
	default:
		return record.Failed
	}
}

// cancelSubtasks takes back those of a set that could not be completed, or they would keep the task from being woken.
func (p *planner) cancelSubtasks() {
	if len(p.result.Subtasks) > mostStartedSingly { // Each cancels itself.
		return
	}
	for i := range p.result.Subtasks {
		if key := subtaskKey(i); p.run.Made[key] != "" {
			p.Steps = append(p.Steps, Step{
				Kind: MoveMade, Key: "cancel-" + key, Purpose: fmt.Sprint("cancel sub-task ", i+1), Of: key, Status: issue.Cancelled, IsOptional: true,
			})
		}
	}
}
