package rules

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// The kinds of wake that runOn has no name for.
const (
	// wakeAwaited is an answer, an approval, or the end of other tasks.
	wakeAwaited agentconfig.Wake = "awaited"
	// wakeFollowUp is Paperclip's reminder of a task that a run left open.
	wakeFollowUp agentconfig.Wake = "follow-up"
	wakeWatch    agentconfig.Wake = "watch"
)

const (
	reasonAssigned  = "issue_assigned"
	reasonMoved     = "issue_status_changed"
	reasonCommented = "issue_commented"

	reasonReminder = "issue_monitor_due"
	reasonRetry    = "transient_failure_retry"
)

// ReasonJoin is that of the wake at the end of a task's sub-tasks.
const ReasonJoin = "issue_children_completed"

// ReasonWatch is that of a wake which the watcher asks for. It runs the command only for work that is pending.
const ReasonWatch = "adapter_watch"

// ReasonRetryByHand is that of Paperclip's Retry button.
const ReasonRetryByHand = "retry_failed_run"

// MaxRetries is how often Paperclip retries a run.
const MaxRetries = 2

var (
	// orderReasons come only from someone who wants the task done now.
	orderReasons = []string{
		"issue_recovery_action_restored", ReasonRetryByHand, "issue_checked_out",
		"execution_review_requested", "execution_approval_requested", "execution_changes_requested",
	}
	// repeatReasons stand for an earlier wake, of any kind, that came to nothing.
	repeatReasons = []string{
		reasonRetry, "process_lost_retry", "provider_quota_recovery", "workspace_busy_retry", "ai_connection_busy_retry",
		"interaction_continuation_infra_retry",
	}
	reasonsByKind = map[agentconfig.Wake][]string{
		agentconfig.WakeTask: slices.Concat(orderReasons, repeatReasons, []string{
			reasonAssigned, reasonMoved, "issue_assignment_recovery", "issue_tree_restored", "issue_tree_resumed",
		}),
		agentconfig.WakeComment: {reasonCommented, "issue_reopened_via_comment", "issue_comment_mentioned"},
		agentconfig.WakeTimer:   {"heartbeat_timer", reasonReminder},
		wakeAwaited:             {ReasonJoin, "issue_blockers_resolved", "approval_approved"},
		wakeWatch:               {ReasonWatch},
		wakeFollowUp: {
			"missing_issue_comment", "issue_continuation_needed", "run_liveness_continuation", "finish_successful_run_handoff",
			"issue_unblock_requested",
		},
	}
	kindsBySource = map[string]agentconfig.Wake{
		"timer":      agentconfig.WakeTimer,
		"assignment": agentconfig.WakeTask,
		"automation": wakeFollowUp,
	}
)

// Wake is what a run's context says of its cause.
type Wake struct {
	TaskID, ProjectID string
	// Retry counts Paperclip's retries of a failure, with this one.
	Retry int

	Kind agentconfig.Wake
	// Mode is the task's work mode.
	Mode agentconfig.Mode
	// Source is the part of Paperclip that caused it.
	Source string
	// IsCheckedOut is true when Paperclip has put the task in progress for this run, so that it is the agent's.
	IsCheckedOut bool
	// Reply is the interaction whose end this is.
	Reply client.Interaction

	reason string
	// isOrder is true when a person asked for the task to be done now.
	isOrder      bool
	hasComment   bool
	reopenedFrom client.Status
}

// ReadWake takes Paperclip's context.
func ReadWake(context []byte) Wake {
	members := gjson.ParseBytes(context).Map()
	w := Wake{
		TaskID:       cmp.Or(members["taskId"].Str, members["issueId"].Str),
		ProjectID:    members["projectId"].Str,
		Mode:         cmp.Or(agentconfig.Mode(members["paperclipIssue"].Get("workMode").Str), agentconfig.ModeStandard),
		reason:       members["wakeReason"].Str,
		Source:       members["source"].Str,
		reopenedFrom: client.Status(members["reopenedFrom"].Str),
		IsCheckedOut: members["paperclipHarnessCheckedOut"].Bool(),
		hasComment:   members["wakeCommentId"].Str != "",
	}
	for _, outcome := range members["executionContinuation"].Get("interactionOutcomes").ForEach {
		if id := members["interactionId"].Str; id != "" && outcome.Get("id").Str == id {
			w.Reply = client.ReadInteraction(outcome)
		}
	}
	if w.reason == reasonRetry {
		w.Retry = int(members["scheduledRetryAttempt"].Int())
	}
	// A manual wake has any text for its reason.
	w.Kind = cmp.Or(kindsBySource[members["wakeSource"].Str], agentconfig.WakeManual)
	for kind, reasons := range reasonsByKind {
		if slices.Contains(reasons, w.reason) {
			w.Kind = kind
		}
	}
	w.isOrder = slices.Contains(orderReasons, w.reason) ||
		w.Kind == agentconfig.WakeTask && members["wakeSource"].Str == "on_demand" && !w.isRepeat()
	return w
}

func (w Wake) isRepeat() bool { return slices.Contains(repeatReasons, w.reason) }

// WithReason returns the context with the reason that the command is to see.
func WithReason(context []byte, reason string) []byte {
	old := gjson.GetBytes(context, "wakeReason")
	if !old.Exists() || old.Str == reason {
		return context
	}
	quoted, _ := json.Marshal(reason)
	return slices.Concat(context[:old.Index], quoted, context[old.Index+len(old.Raw):])
}

// WithComments returns the context with the member taskComments, which has the texts, oldest first.
func WithComments(context []byte, texts []string) []byte {
	members, isObject := bytes.CutSuffix(bytes.TrimSpace(context), []byte("}"))
	if len(texts) == 0 || !isObject {
		return context
	}
	list, _ := json.Marshal(texts)
	return slices.Concat(members, []byte(`,"taskComments":`), list, []byte("}")) // It has the task's id before.
}

// WithoutParams returns the context with the task's description as its parent wrote it.
func WithoutParams(context []byte) []byte {
	old := gjson.GetBytes(context, "paperclipIssue.description")
	text, params, _ := client.SplitParams(old.Str) // Gather has said what is wrong.
	if params == nil {
		return context
	}
	quoted, _ := json.Marshal(text)
	return slices.Concat(context[:old.Index], quoted, context[old.Index+len(old.Raw):])
}
