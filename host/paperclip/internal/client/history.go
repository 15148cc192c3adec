package client

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// The actions and actors in Paperclip's activity log.
const (
	updated   = "issue.updated"
	commented = "issue.comment_added"

	byPerson, byAgent = "user", "agent"
)

// RejoinComment is how "paperclip retry" asks a parent to join its sub-tasks again. A wake's reason would not do,
// because Paperclip merges wakes.
const RejoinComment = "Join the same sub-tasks again."

// Event is one entry of a task's activity. Paperclip does not log that a wake has put the task in progress.
type Event struct {
	At                   time.Time
	Action, Actor, RunID string
	// IsOurs is true for a deed of the agent's own, in any run.
	IsOurs bool
	// Status is empty if it did not change.
	Status Status
	// Reopens is true when the change is only the side effect of a comment, which found the task in From.
	Reopens bool
	From    Status

	Creates, Reassigns bool
	// AssignsUs is true when the task went to the agent.
	AssignsUs bool
	// AsksToRejoin is true for a person's comment that is RejoinComment.
	AsksToRejoin bool
	// AssignedPerson is the person to whom the task went, and CancelledRun the run that was cancelled for that.
	AssignedPerson, CancelledRun string
}

// History is a task's activity, oldest first.
type History []Event

// History reads the task's activity.
func (t Task) History(ctx context.Context) (History, error) {
	rows, err := get[[]activity](ctx, t.Client, t.route("activity"))
	var history History
	for _, row := range slices.Backward(rows) {
		event := readEvent(row, t.AgentID)
		// Paperclip logs that request's move to Todo as a side effect of its comment, but it was meant.
		for i := len(history) - 1; event.AsksToRejoin && i >= 0; i-- {
			if history[i].Status != "" {
				history[i].Reopens = false
				break
			}
		}
		history = append(history, event)
	}
	return history, err
}

// activity is a row of the log. The form of its details depends on its action.
type activity struct {
	CreatedAt                         time.Time
	Action, ActorType, RunID, AgentID string
	Details                           json.RawMessage
}

func readEvent(row activity, agentID string) Event {
	event := Event{At: row.CreatedAt, Action: row.Action, Actor: row.ActorType, RunID: row.RunID}
	event.IsOurs = event.Actor == byAgent && row.AgentID == agentID
	details := gjson.ParseBytes(row.Details)
	changes, source := details.Get("changes"), details.Get("source").Str
	switch {
	case event.Action == "issue.created", event.Action == "issue.child_created":
		event.Creates, event.Status = true, Status(details.Get("status").Str)
	case event.Action == commented:
		event.AsksToRejoin = event.IsByPerson() && strings.HasPrefix(details.Get("bodySnippet").Str, RejoinComment)
	case event.Action != updated, source == "request_confirmation_accept": // The confirmation itself tells more.
	case changes.Exists():
		event.Status = Status(changes.Get("status.to").Str)
		event.Reassigns = changes.Get("assigneeAgentId").Exists() || changes.Get("assigneeUserId").Exists()
		event.AssignsUs = changes.Get("assigneeAgentId.to").Str == agentID
		event.AssignedPerson, event.CancelledRun = changes.Get("assigneeUserId.to").Str, details.Get("interruptedRunId").Str
	default:
		event.Status = Status(details.Get("status").Str)
	}
	isByComment := details.Get("reopenedFrom").Exists() || details.Get("scheduledRetrySupersededByComment").Bool() ||
		source == "comment" && !changes.Exists()
	if event.Status == Todo && isByComment {
		event.Reopens, event.From = true, cmp.Or(Status(details.Get("reopenedFrom").Str), InProgress)
	}
	return event
}

func (e Event) isMove() bool { return e.Status != "" && !e.Reopens || e.Reassigns }

func (h History) last(matches func(Event) bool) (Event, bool) {
	for _, event := range slices.Backward(h) {
		if matches(event) {
			return event, true
		}
	}
	return Event{}, false
}

func (h History) has(action string) bool {
	return slices.ContainsFunc(h, func(e Event) bool { return e.Action == action })
}

// Cursor is a time by Paperclip's clock, before which the history has every change of status or assignee.
func (h History) Cursor() time.Time {
	event, _ := h.last(func(e Event) bool { return e.Status != "" || e.Reassigns })
	return event.At
}

// After returns what came after a cursor.
func (h History) After(cursor time.Time) History {
	return slices.DeleteFunc(slices.Clone(h), func(e Event) bool { return !e.At.After(cursor) })
}

// WasCreatedByCall is false for a task that a routine made.
func (h History) WasCreatedByCall() bool {
	return slices.ContainsFunc(h, func(e Event) bool { return e.Creates })
}

// WasCreatedByRun is true for a sub-task that a result asked for.
func (h History) WasCreatedByRun() bool {
	return slices.ContainsFunc(h, func(e Event) bool { return e.Creates && e.Actor == byAgent && e.RunID != "" })
}

// LastMove returns the last change of status or assignee that was meant as one.
func (h History) LastMove() (Event, bool) { return h.last(Event.isMove) }

// Found returns the status that the task had before any comment and wake moved it, or nothing if no event tells.
func (h History) Found() Status {
	event, _ := h.last(func(e Event) bool { return e.Status != "" })
	if event.Reopens {
		return event.From
	}
	return event.Status
}

// MoveByOthers returns the last move that a person or another run made, unless that only put the task in progress.
func (h History) MoveByOthers(runID string) (Event, bool) {
	event, found := h.last(func(e Event) bool {
		return e.isMove() && !e.Creates && (e.Actor == byPerson || e.Actor == byAgent && e.RunID != runID)
	})
	return event, found && (event.Status != InProgress || event.Reassigns)
}

// LastMoveBy returns the last move that the run made.
func (h History) LastMoveBy(runID string) (Event, bool) {
	return h.last(func(e Event) bool { return e.isMove() && e.Actor == byAgent && e.RunID == runID })
}

// LastDeedBy returns the zero value if the run has done nothing.
func (h History) LastDeedBy(runID string) Event {
	event, _ := h.last(func(e Event) bool { return e.Actor == byAgent && e.RunID == runID })
	return event
}

// IsByOthers is true for a person's deed or another agent's, and not for Paperclip's.
func (e Event) IsByOthers() bool { return e.Actor == byPerson || e.Actor == byAgent && !e.IsOurs }

// IsOrder reports whether a move asks the agent to do the task.
func (e Event) IsOrder() bool {
	return e.AssignsUs || e.Status == Todo && (e.IsByOthers() || e.IsOurs || e.Creates) ||
		e.Status == InProgress && e.IsByOthers()
}

// LastComment returns the zero value if there is none.
func (h History) LastComment() Event {
	event, _ := h.last(func(e Event) bool { return e.Action == commented })
	return event
}

// OpenRejoinRequest returns the time of the last one since the task was last done, or the zero time.
func (h History) OpenRejoinRequest() time.Time {
	if event, _ := h.last(func(e Event) bool { return e.AsksToRejoin || e.Status == Done }); event.AsksToRejoin {
		return event.At
	}
	return time.Time{}
}

// HasCommentByOthers reports whether a person or another agent has commented.
func (h History) HasCommentByOthers() bool {
	return slices.ContainsFunc(h, func(e Event) bool { return e.Action == commented && e.IsByOthers() })
}

// IsByPerson is false for an agent's deed, and for Paperclip's.
func (e Event) IsByPerson() bool { return e.Actor == byPerson }

// HasWaited reports whether an agent has ever left the task waiting.
func (h History) HasWaited() bool {
	return slices.ContainsFunc(h,
		func(e Event) bool { return e.Actor == byAgent && (e.Status == Blocked || e.Status == InReview) })
}

// LastMoveByOthers returns the zero value if no person and no other agent has moved the task.
func (h History) LastMoveByOthers() Event {
	event, _ := h.last(func(e Event) bool { return e.isMove() && e.IsByOthers() })
	return event
}

// LastMoveByAgent returns the zero value if there is none.
func (h History) LastMoveByAgent() Event {
	event, _ := h.last(func(e Event) bool { return e.isMove() && e.Actor == byAgent })
	return event
}
