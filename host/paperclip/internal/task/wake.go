package task

import (
	"cmp"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// wakeKind is why an agent was woken. The first four are the names in runOn.
type wakeKind string

const (
	wakeTask    wakeKind = "task"
	wakeComment wakeKind = "comment"
	wakeTimer   wakeKind = "timer"
	wakeManual  wakeKind = "manual"
	// wakeAwaited is an answer, or the end of sub-tasks.
	wakeAwaited wakeKind = "awaited"
	// wakeFollowUp is Paperclip's reminder of a task that a run left open.
	wakeFollowUp wakeKind = "follow-up"
)

const (
	reasonAssigned = "issue_assigned"
	reasonReopened = "issue_reopened_via_comment"
	reasonRetry    = "transient_failure_retry"
)

var kindsByReason = map[string]wakeKind{
	reasonAssigned: wakeTask, reasonRetry: wakeTask, "issue_recovery_action_restored": wakeTask, "issue_assignment_recovery": wakeTask,
	"retry_failed_run": wakeTask, "process_lost_retry": wakeTask, "provider_quota_recovery": wakeTask, "issue_status_changed": wakeTask,
	"issue_checked_out": wakeTask, "execution_review_requested": wakeTask, "execution_approval_requested": wakeTask, "execution_changes_requested": wakeTask,

	"issue_commented": wakeComment, reasonReopened: wakeComment, "issue_comment_mentioned": wakeComment,

	"heartbeat_timer": wakeTimer, "issue_monitor_due": wakeTimer,

	"issue_children_completed": wakeAwaited, "issue_blockers_resolved": wakeAwaited, "approval_approved": wakeAwaited,

	"missing_issue_comment": wakeFollowUp, "issue_continuation_needed": wakeFollowUp, "run_liveness_continuation": wakeFollowUp,
	"finish_successful_run_handoff": wakeFollowUp, "issue_unblock_requested": wakeFollowUp,
}

// wake is what a run's context says of its cause.
type wake struct {
	taskID, taskStatus, reason, source string
	kind                               wakeKind
	// describesTask is true when the context has the task's text, as a real server's does.
	describesTask bool
	answer        shared.Answer
}

func readWake(context []byte) wake {
	members := map[string]gjson.Result{}
	for key, value := range gjson.ParseBytes(context).ForEach {
		members[key.Str] = value
	}
	w := wake{
		taskID: cmp.Or(members["taskId"].Str, members["issueId"].Str), reason: members["wakeReason"].Str, source: members["source"].Str,
		describesTask: members["paperclipIssue"].Exists(), taskStatus: members["paperclipWake"].Get("issue.status").Str,
	}
	answered := false
	for _, outcome := range members["executionContinuation"].Get("interactionOutcomes").ForEach {
		if id := members["interactionId"].Str; id != "" && outcome.Get("id").Str == id {
			answered = true
			w.answer = shared.Answer{Key: outcome.Get("result.answers.0.optionIds.0").Str, Text: outcome.Get("result.answers.0.otherText").Str}
		}
	}
	known, isKnown := kindsByReason[w.reason]
	switch source := members["wakeSource"].Str; {
	case answered:
		w.kind = wakeAwaited
	case isKnown:
		w.kind = known
	case source == "timer":
		w.kind = wakeTimer
	case source == "assignment":
		w.kind = wakeTask
	case source == "automation":
		w.kind = wakeFollowUp
	default: // A manual wake has any text for its reason.
		w.kind = wakeManual
	}
	return w
}
