package rules

import (
	"cmp"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// situation is what the facts say has happened since the last run.
type situation struct {
	Facts
	// kind and reason are the wake's, or those of the comment that it stands for.
	kind   agentconfig.Wake
	reason string
	// found is the status that the wake found, and move the last change of it since the last run began.
	found client.Status
	move  client.Event
	// isOrdered is true when someone has asked for the task to be done, and nobody has moved it since.
	isOrdered bool
	// isPaused is true for a task that is set aside, and for one that someone else has blocked or put in review.
	isPaused bool
	// isPausedSinceComment is true when someone else paused the task after its last comment.
	isPausedSinceComment bool
}

func readSituation(f Facts) situation {
	recent := f.History.After(f.State.HistoryCursor)
	move, moved := recent.LastMove()
	s := situation{Facts: f, kind: f.Wake.Kind, reason: f.Wake.reason, move: move}
	if f.Wake.isRepeat() && f.Wake.hasComment && !s.hasFailed() {
		s.kind, s.reason = agentconfig.WakeComment, reasonCommented
	}
	if f.isRejoining || s.kind == agentconfig.WakeComment && f.History.LastComment().AsksToRejoin {
		s.kind = wakeWatch // The request is neither an order to start over, nor a comment for the command.
	}
	s.found = cmp.Or(recent.Found(), f.Wake.reopenedFrom, client.InProgress)
	if s.found == client.Backlog && move.IsOurs && !move.Creates {
		s.found = cmp.Or(f.State.DeferredStatus, s.found)
	}
	isHeldByOthers := moved && move.IsByOthers() && !move.IsOrder() &&
		(s.found == client.Blocked || s.found == client.InReview)
	s.isPaused = s.isSetAside() || isHeldByOthers
	theirs := f.History.LastMoveByOthers()
	stands := move.IsByOthers() || move.IsOurs && move.Status == theirs.Status // A run may have put it back.
	s.isPausedSinceComment = s.isPaused && stands && theirs.At.After(f.History.LastComment().At)

	isFirst := f.State.LastRun == ""
	isFirstAssignment := isFirst && f.Wake.Kind == agentconfig.WakeTask && (!s.isPaused || move.Creates)
	switch {
	case s.isSetAside(), f.isRejoining:
	case f.Wake.isOrder, isFirstAssignment:
		s.isOrdered = true
	case moved:
		s.isOrdered = move.IsOrder() && !f.RanBefore && (isFirst || !move.Creates)
	default: // A routine's task has no history at first.
		s.isOrdered = isFirst && !f.RanBefore && !f.isOffline
	}
	return s
}

func (s situation) runsOn(kind agentconfig.Wake) bool {
	return s.Settings.RunOn == nil || slices.Contains(s.Settings.RunOn, kind)
}

func (s situation) isOthers() bool   { return !s.IsOurs }
func (s situation) isSetAside() bool { return s.found == client.Backlog || client.HasEnded(s.found) }
func (s situation) wasOrdered() bool { return s.isOrdered }
func (s situation) hasFailed() bool  { return s.State.LastRun.IsFailure() }
func (s situation) isWaiting() bool  { return s.State.LastRun == store.Waiting }

func (s situation) isInOtherMode() bool { return !s.Settings.RunsIn(s.Wake.Mode) }

// isActive is true for a task on which work can be pending.
func (s situation) isActive() bool { return s.IsOurs && !s.isSetAside() }

// Replies.

func (s situation) awaitsReply() bool { return s.Reply.IsOpen }

func (s situation) hasReply() bool {
	return s.isActive() && s.Reply.Answer.Outcome != "" && !s.acceptsResult()
}

func (s situation) wasWithdrawn() bool {
	return s.isActive() && !s.isOrdered && s.endsOwnQuestion() && s.Reply.Answer.Outcome == ""
}

func (s situation) wasAccepted() bool { return s.isActive() && !s.isOrdered && s.acceptsResult() }

func (s situation) endsOwnQuestion() bool {
	return s.State.Asked.ID != "" && s.Reply.ID == s.State.Asked.ID && !s.Reply.IsOpen
}

func (s situation) acceptsResult() bool {
	return s.endsOwnQuestion() && s.Reply.Answer.Outcome == shared.OutcomeAccepted &&
		s.State.Asked.About == client.InReview
}

// Sub-tasks.

func (s situation) hasSubtasks() bool { return len(s.Subtasks) > 0 }

func (s situation) countSubtasks(statuses ...client.Status) (count int) {
	for _, subtask := range s.Subtasks {
		if slices.Contains(statuses, subtask.Status) {
			count++
		}
	}
	return count
}

func (s situation) allSubtasksEnded() bool {
	return s.countSubtasks(client.Done, client.Cancelled) == len(s.Subtasks)
}

func (s situation) canJoin() bool {
	ended := s.countSubtasks(client.Done)
	if s.State.Continues {
		ended += s.countSubtasks(client.Cancelled) + s.Failed
	}
	return s.isActive() && s.hasSubtasks() && ended == len(s.Subtasks)
}

func (s situation) hasBlockedSubtask() bool {
	return s.State.Continues && !s.isPaused && s.countSubtasks(client.Blocked) > 0
}

// subtasksNeedPerson is false under "continue" while others are under way, since one that has failed then stops
// nothing.
func (s situation) subtasksNeedPerson() bool {
	stopsJoin := func(subtask Subtask) bool { return subtask.stopsJoin(s.State.Continues) }
	return slices.ContainsFunc(s.Subtasks, stopsJoin) &&
		(!s.State.Continues || !slices.ContainsFunc(s.Subtasks, Subtask.IsUnderWay))
}

func (s situation) hasLostSubtasks() bool { return s.isActive() && s.LostSubtasks > 0 }

// isOrphaned is true for a sub-task that has not started, under a cancelled task, unless a person has asked for it.
func (s situation) isOrphaned() bool {
	return s.isActive() && IsUnstarted(s.State) && !s.RanBefore && s.CancelledAncestor != "" && !s.move.IsByPerson()
}

// IsUnstarted reports whether a task's first run is still to come, and no person has revived it.
func IsUnstarted(state store.TaskState) bool {
	return state.LastRun == "" ||
		state.LastRun == store.Queued && state.Inputs.Reason == reasonAssigned && !state.IsRevived
}

// Requests and retries.

func (s situation) isQueued() bool { return s.lastRunWas(store.Queued) }

func (s situation) isRequested() bool {
	return s.isActive() && s.isOrdered && s.runsOn(agentconfig.WakeTask) && s.allSubtasksEnded()
}

func (s situation) isRequestedAfterFailure() bool {
	return s.isRequested() && s.hasFailed() && !s.hasSubtasks()
}

// lastRunWas is false for a task that someone has paused since.
func (s situation) lastRunWas(ending store.Ending) bool {
	return s.isActive() && !s.isPaused && s.State.LastRun == ending
}

func (s situation) isBeforeRetry() bool {
	return s.lastRunWas(store.Retry) && s.Now.Before(s.State.RetryAt) && s.Wake.reason != reasonRetry
}

func (s situation) awaitsOwnRetry() bool { return s.isBeforeRetry() && s.State.WatcherRetries }

func (s situation) canRetry() bool {
	isRepeatable := s.Settings.SafeToRepeat && s.State.Retries < retriesOf(s.Settings.Retry)
	return s.lastRunWas(store.Retry) || s.lastRunWas(store.Interrupted) && isRepeatable
}

func (s situation) wakesUnstarted() bool {
	return s.lastRunWas(store.Unstarted) &&
		(s.Wake.Kind == agentconfig.WakeComment || s.Wake.Kind == agentconfig.WakeManual)
}

// Wakes of a task on which no work is pending.

func (s situation) isManual() bool { return s.kind == agentconfig.WakeManual && s.runsOn(s.kind) }

func (s situation) isManualAfterFailure() bool { return s.isManual() && s.hasFailed() }

// isOutdated is true for a wake about a reply that was withdrawn or came too late, and for one about a comment that
// came before someone paused the task.
func (s situation) isOutdated() bool {
	isOldReply := s.Reply.ID != "" && !s.Reply.IsOpen && s.Reply.ID == s.Wake.Reply.ID
	return isOldReply || s.kind == agentconfig.WakeComment && s.isPausedSinceComment
}

// isAboutJoined is true for a reminder or an agent's comment that comes after the sub-tasks have been joined.
func (s situation) isAboutJoined() bool {
	isByAgent := s.kind == agentconfig.WakeComment && !s.History.LastComment().IsByPerson()
	return len(s.State.Inputs.Subtasks) > 0 && (s.reason == reasonReminder || isByAgent)
}

// isNews is true when the wake's own reason counts.
func (s situation) isNews() bool { return !s.isOutdated() && !s.hasSubtasks() && !s.isAboutJoined() }

// isCommentDuringSubtasks needs runOn to be set. A script that does not expect this wake would make its sub-tasks
// again, or go on without them.
func (s situation) isCommentDuringSubtasks() bool {
	isExpected := s.kind == agentconfig.WakeComment && slices.Contains(s.Settings.RunOn, s.kind)
	return isExpected && s.hasSubtasks() && !s.isOutdated() && s.History.LastComment().IsByPerson()
}

func (s situation) isCommentOrTimer() bool {
	return (s.kind == agentconfig.WakeComment || s.kind == agentconfig.WakeTimer) && s.isNews() && s.runsOn(s.kind)
}

func (s situation) endsOtherWait() bool {
	isOfOwnSubtasks := s.reason == ReasonJoin && s.State.Rounds > 0
	return s.kind == wakeAwaited && s.isNews() && !s.isSetAside() && !s.hasFailed() && !isOfOwnSubtasks
}

func (s situation) remindsOfOpenTask() bool {
	isReminder := s.kind == wakeFollowUp || s.kind == agentconfig.WakeTask
	isOpen := !s.isPaused && (s.State.LastRun == "" || s.State.LastRun == store.Open)
	return isReminder && s.isNews() && s.Settings.RunOn == nil && isOpen
}
