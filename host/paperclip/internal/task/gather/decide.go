package gather

import (
	"cmp"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// situation is what the facts say has happened since the last run.
type situation struct {
	facts
	// found is the status that the wake found.
	found issue.Status
	// move is the last one since the last run began.
	move issue.Event
	// isOrdered is true when someone has asked for the task to be done, and nobody has moved it since.
	isOrdered bool
	// isShelved is true for a task that is done, cancelled or in the backlog. isPaused also, for one that someone else
	// has blocked or put in review.
	isShelved, isPaused bool
}

func (f facts) situation() situation {
	recent := f.history.After(f.standing.Mark)
	s := situation{facts: f, found: cmp.Or(recent.Found(), f.wake.reopenedFrom, issue.InProgress)}
	move, moved := recent.LastMove()
	s.move = move
	if s.found == issue.Backlog && move.IsOurs && !move.Creates {
		s.found = cmp.Or(f.standing.Parked, s.found)
	}
	isFirst := f.standing.State == ""
	s.isShelved = s.found == issue.Backlog || issue.HasEnded(s.found)
	s.isPaused = s.isShelved || moved && move.IsByOthers() && !move.IsOrder() && (s.found == issue.Blocked || s.found == issue.InReview)
	switch {
	case s.isShelved:
	case f.wake.isOrder, isFirst && f.wake.kind == agentconfig.WakeTask && (!s.isPaused || move.Creates):
		s.isOrdered = true
	case moved:
		s.isOrdered = move.IsOrder() && !f.ranBefore && (isFirst || !move.Creates)
	default: // A routine's task has no history at first.
		s.isOrdered = isFirst && !f.ranBefore && !f.isAlone
	}
	return s
}

// decide is a pure function.
func (f facts) decide() Decision {
	s := f.situation()
	decision, isOwed := Decision{}, false
	if s.isOurs && !s.isShelved {
		decision, isOwed = s.owed()
	}
	if !isOwed {
		decision = s.byWake()
	}
	decision.Mark = f.history.Mark()
	if s.move.Creates {
		decision.MadeBy = s.move.RunID
	}
	if decision.Skip == nil {
		decision.Standing.Mark, decision.Standing.Parked = decision.Mark, ""
	}
	return decision
}

func (s situation) runsOn(kind agentconfig.Wake) bool {
	return s.settings.RunOn == nil || slices.Contains(s.settings.RunOn, kind)
}

func (s situation) countChildren(matches func(issue.Status) bool) (count int) {
	for _, child := range s.children {
		if matches(child.Status) {
			count++
		}
	}
	return count
}

// owed is what happens whatever the wake's reason.
func (s situation) owed() (_ Decision, isOwed bool) {
	state := s.standing.State
	done := s.countChildren(func(status issue.Status) bool { return status == issue.Done })
	switch {
	case s.reply.Answer.Outcome != "" && !s.endsWait(), s.endsWait() && !s.isOrdered:
		return s.afterReply(), true
	case len(s.children) > 0 && (done == len(s.children) || s.standing.Continues && s.countChildren(issue.HasEnded)+s.failed == len(s.children)):
		next := s.start(record.Inputs{Reason: reasonJoin, Subtasks: s.standing.Subtasks})
		next.Standing.Subtasks, next.Standing.Continues = nil, false
		return next, true
	case s.isOrdered && s.runsOn(agentconfig.WakeTask) && s.countChildren(issue.HasEnded) == len(s.children):
		return s.onOrder(), true
	case s.isPaused:
		return Decision{}, false
	case state == record.Retry && s.now.Before(s.standing.RetryAt) && s.wake.reason != reasonRetry:
		return s.postpone(), true
	case state == record.Retry, state == record.Interrupted && s.settings.SafeToRepeat && s.standing.Retries < MaxRetries:
		return s.repeat(s.standing.Retries + 1), true
	case state == record.Unstarted && (s.wake.kind == agentconfig.WakeComment || s.wake.kind == agentconfig.WakeManual):
		return s.repeat(0), true
	default:
		return Decision{}, false
	}
}

func (s situation) start(inputs record.Inputs) Decision {
	standing := s.standing
	standing.Inputs, standing.Inputs.Attempt, standing.Retries = inputs, 1, 0
	return Decision{Standing: standing}
}

// repeat gives the run the inputs of the one before.
func (s situation) repeat(retries int) Decision {
	standing := s.standing
	standing.Inputs.Attempt++
	standing.Retries = retries
	return Decision{Standing: standing}
}

func (s situation) onOrder() Decision {
	reason := s.wake.reason
	switch {
	case s.standing.State.IsFailure() && len(s.children) == 0:
		return s.repeat(0)
	case s.wake.isOrder:
	case s.standing.State == "":
		reason = reasonAssigned
	case s.wake.kind != agentconfig.WakeTask || s.wake.isRepeat():
		reason = reasonMoved
	}
	next := s.start(record.Inputs{Reason: reason})
	next.Standing.Subtasks, next.Standing.Rounds = nil, 0
	if !s.reply.IsOpen {
		next.Standing.Asked = record.Asked{}
	}
	return next
}

// endsWait reports whether what the task waits for has ended in a way that starts no command: withdrawn, or its result accepted.
func (s situation) endsWait() bool {
	asked, outcome := s.standing.Asked, s.reply.Answer.Outcome
	return asked.ID != "" && s.reply.ID == asked.ID && !s.reply.IsOpen && (outcome == "" || outcome == shared.OutcomeAccepted && asked.About == issue.InReview)
}

func (s situation) afterReply() Decision {
	isAwaited := s.reply.ID == s.standing.Asked.ID
	inputs := record.Inputs{Reason: reasonCommented, Answer: s.reply.Answer, Interaction: s.reply.ID}
	if isAwaited {
		inputs.About = s.standing.Asked.About
	}
	switch {
	case s.reply.Answer.Outcome == "":
		return s.skip(record.Skip{Status: issue.Blocked, Settles: true}, "Nothing was run: what this task was waiting for has been withdrawn. Move it to Todo to run it again.")
	case s.endsWait():
		return s.skip(record.Skip{Status: issue.Done, Settles: true}, "The result was accepted.")
	}
	next := s.start(inputs)
	if isAwaited {
		next.Standing.Asked = record.Asked{}
	}
	return next
}

// byWake is for a task that is owed nothing.
func (s situation) byWake() Decision {
	kind, reason, state := s.wake.kind, s.wake.reason, s.standing.State
	if s.wake.isRepeat() && s.wake.hasComment && !state.IsFailure() {
		kind, reason = agentconfig.WakeComment, reasonCommented
	}
	var runs bool
	switch {
	case kind == agentconfig.WakeManual:
		runs = s.runsOn(kind)
		if runs && state.IsFailure() {
			return s.repeat(0)
		}
	case s.reply.ID != "" && !s.reply.IsOpen && s.reply.ID == s.wake.reply.ID: // It was withdrawn, or came too late.
	case kind == agentconfig.WakeComment && s.isPaused && s.move.IsByOthers() && s.move.At.After(s.history.LastComment().At):
	case len(s.children) > 0:
		// A script that does not expect this wake would make its sub-tasks again, or go on without them.
		runs = slices.Contains(s.settings.RunOn, kind) && kind == agentconfig.WakeComment && s.history.LastComment().IsByPerson()
	case len(s.standing.Inputs.Subtasks) > 0 && (reason == reasonReminder || kind == agentconfig.WakeComment && !s.history.LastComment().IsByPerson()):
		// It is about sub-tasks that have been joined.
	case kind == agentconfig.WakeComment, kind == agentconfig.WakeTimer:
		runs = s.runsOn(kind)
	case kind == wakeAwaited:
		runs = !s.isShelved && !state.IsFailure() && (reason != reasonJoin || s.standing.Rounds == 0)
	default:
		runs = s.settings.RunOn == nil && !s.isPaused && (state == "" || state == record.Open)
	}
	if runs {
		return s.start(record.Inputs{Reason: reason})
	}
	return s.putBack(kind)
}
