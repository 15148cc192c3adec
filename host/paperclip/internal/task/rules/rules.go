// Package rules decides what a wake does with its task, and what a run's result asks of Paperclip. It is pure: the same
// facts give the same decision, and the same run the same steps, on any host.
//
// The work that is pending on a task decides before the wake's reason does, because that reason is only the last of
// those that Paperclip has merged.
package rules

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// rule is one thing that a wake can do. The first whose condition holds is applied.
type rule struct {
	name      string
	condition func(situation) bool
	action    func(situation) Decision
	// message tells the task why nothing was run. It is nil if the command runs.
	message func(situation) string
	// manual is the rule's row in docs/tasks.md.
	manual string
}

var rules = []rule{
	{"question withdrawn", situation.wasWithdrawn, stuck(settle(client.Blocked)),
		says("Nothing was run: what this task was waiting for has been withdrawn."),
		"A person withdrew the question. Nothing runs, and the task is blocked."},
	{"result accepted", situation.wasAccepted, settle(client.Done), says("The result was accepted."),
		"A person accepted a result that was in review. Nothing runs, and the task is done."},
	{"another work mode", situation.isInOtherMode, stuck(putBack(client.Blocked)), situation.aboutMode,
		"The task's mode is not in `workModes`. Nothing runs, and an open task is blocked."},
	{
		"person replied",
		situation.hasReply,
		situation.runWithAnswer,
		nil,
		"A person answered, rejected a result, or confirmed that a blocked task can go on. The command runs with that reply.",
	},
	{
		"parent cancelled",
		situation.isOrphaned,
		cancelUnstarted,
		situation.aboutAncestor,
		"The task is a sub-task that has not started, and a task above it is cancelled. Nothing runs, and it is cancelled too.",
	},
	{"sub-tasks are lost", situation.hasLostSubtasks, stuck(situation.failForLostSubtasks), situation.aboutLostSubtasks,
		"The task's record is lost, and Paperclip no longer lists all its sub-tasks. Nothing runs, and the task is blocked."},
	{"join", situation.canJoin, situation.join, nil,
		"The sub-tasks are done, or under `continue` have all ended. The command runs with their results."},
	{"waited for its turn", situation.isQueued, situation.takeTurn, nil,
		"The task has waited for the agent's state. The command runs, unless another task still has the turn."},
	{"requested after a failure", situation.isRequestedAfterFailure, repeat, nil,
		"A task that failed was moved to Todo. The failed run is repeated with the same inputs."},
	{"requested", situation.isRequested, situation.runOnRequest, nil,
		"The task was assigned or moved to Todo, and `runOn` has `task`. The command runs."},
	{"waits for its retry", situation.awaitsOwnRetry, putBack(client.Blocked), situation.aboutNextAttempt,
		"A wake came during the delay of the config's `retry`. Nothing runs, and the task goes on waiting."},
	{"retry is not due", situation.isBeforeRetry, situation.postpone, nil,
		"Another wake came before the time of a retry. Nothing runs, and the retry is asked for again."},
	{"retry", situation.canRetry, situation.retry, nil,
		"The last run asked for a retry, or was interrupted and is `safeToRepeat`. It is repeated."},
	{"never started", situation.wakesUnstarted, repeat, nil,
		"The last command never started, and a person commented or woke the agent. It is tried again."},
	{"woken by hand after a failure", situation.isManualAfterFailure, repeat, nil,
		"A person woke the agent of a failed task, and `runOn` has `manual`. The failed run is repeated."},
	{"woken by hand", situation.isManual, situation.run, nil,
		"A person woke the agent, and `runOn` has `manual`. The command runs."},
	{
		"comment during sub-tasks",
		situation.isCommentDuringSubtasks,
		situation.run,
		nil,
		"A person commented while the task waits for sub-tasks, and the config's own `runOn` names `comment`. The command runs.",
	},
	{"comment or timer", situation.isCommentOrTimer, situation.run, nil,
		"Someone commented or the heartbeat came, and `runOn` has that wake. The command runs."},
	{"wait ended", situation.endsOtherWait, situation.run, nil,
		"An approval was given, or tasks ended that the command itself had made the task wait for. The command runs."},
	{"reminder", situation.remindsOfOpenTask, situation.run, nil,
		"Paperclip woke the agent for a task that a run left open, and `runOn` is not set. The command runs."},

	{"not ours", situation.isOthers, keepAsItIs, situation.whyNotRun,
		"The task is another agent's. Nothing runs, and nothing changes."},
	{"set aside", situation.isSetAside, putBack(""), situation.whyNotRun,
		"The task was done, cancelled or in the backlog. Nothing runs, and it is put back there."},
	{
		"a sub-task is blocked",
		situation.hasBlockedSubtask,
		situation.lookAgainLater,
		situation.aboutSubtasks,
		"Under `continue`, a sub-task is blocked and others are open. Nothing runs, and the task is in review until it is looked at again.",
	},
	{"waits for sub-tasks", situation.hasSubtasks, putBack(client.Blocked), situation.aboutSubtasks,
		"Some sub-tasks are not done. Nothing runs, and a comment names them, with the cause of each that cannot go on."},
	{"failure stands", situation.hasFailed, stuck(putBack(client.Blocked)), situation.aboutFailure,
		"The last run failed. Nothing runs, and the task stays blocked."},
	{"waits for a reply", situation.awaitsReply, situation.keepAwaitingReply,
		says("Nothing was run: this task waits for a person's reply."),
		"A question is open. Nothing runs, and the task goes on waiting."},
	{"does not run on tasks", situation.wasOrdered, stuck(putBack(client.Blocked)), situation.aboutRunOn,
		"The task was assigned, and `runOn` lacks `task`. Nothing runs, and the task is blocked."},
	{"waits for something else", situation.isWaiting, putBack(client.Blocked), situation.whyNotRun,
		"The task waits for an approval or for another task. Nothing runs, and it goes on waiting."},
	{"not asked", func(situation) bool { return true }, putBack(""), situation.whyNotRun,
		"In any other case nothing runs, and the task gets back the status that the wake found."},
}

// Facts are all that a decision rests on.
type Facts struct {
	Wake     Wake
	Settings agentconfig.Task
	State    store.TaskState
	Now      time.Time
	History  client.History
	// IsOurs is false when the agent was only mentioned on another's task.
	IsOurs bool
	// RanBefore is true for a task without a record that the agent has worked on since its last move.
	RanBefore bool
	// Reply is the interaction that the task waits for, or else the wake's.
	Reply client.Interaction
	// Subtasks are those that the task waits for. Failed counts those that a failure has blocked, once the others have
	// ended.
	Subtasks []Subtask
	Failed   int
	// LostSubtasks counts those that a task without a record made, and that Paperclip no longer lists.
	LostSubtasks int
	// CancelledAncestor names a task above this one that is cancelled. It is looked for only before the first run.
	CancelledAncestor string

	// isRejoining is true when this wake is the first since an operator asked to join again.
	isRejoining bool
	// isOffline is true when Paperclip cannot be asked, so that the wake is all that is known.
	isOffline bool
}

// TakeRejoinRequest makes a task wait again for the sub-tasks that it has joined, if an operator has asked for that. It
// comes before the sub-tasks are fetched.
func (f *Facts) TakeRejoinRequest() {
	asked, state := f.History.OpenRejoinRequest(), &f.State
	if !asked.After(state.RejoinedAt) {
		return
	}
	state.RejoinedAt = asked
	if len(state.Subtasks) == 0 && len(state.Inputs.Subtasks) > 0 {
		state.LastRun, state.Subtasks, state.Continues = store.Waiting, state.Inputs.Subtasks, state.Inputs.Continues
	}
	f.isRejoining = len(state.Subtasks) > 0
}

// Decision is what to do about a wake.
type Decision struct {
	// Rule is the name of the one that applied.
	Rule string
	// State has the run's inputs.
	State store.TaskState
	// MadeBy is the run that created the task, if nobody has moved it since.
	MadeBy string
	// Result, unless nil, takes the place of a run. With Skip, the task's state stays as it is.
	Result *shared.Result
	Skip   *store.Skip
}

// Decide applies the first rule whose condition holds.
func Decide(f Facts) Decision {
	s := readSituation(f)
	r := rules[slices.IndexFunc(rules, func(r rule) bool { return r.condition(s) })]
	decision := r.action(s)
	decision.Rule = r.name
	if r.message != nil {
		decision.Result = Skipped(r.message(s))
	}
	if s.move.Creates {
		decision.MadeBy = s.move.RunID
	}
	decision.State.Seen = News(f.Subtasks, f.State.Continues)
	decision.State.IsStuck = decision.Skip != nil && decision.Skip.NeedsPerson && !s.hasFailed()
	if decision.State.IsStuck {
		decision.Skip.IsNews = !f.State.IsStuck || slices.ContainsFunc(f.Subtasks, func(subtask Subtask) bool {
			return subtask.stopsJoin(f.State.Continues) && !slices.Contains(f.State.Seen, subtask.entry())
		})
	}
	if decision.Skip != nil && decision.Skip.Status != "" &&
		!s.awaitsOwnRetry() { // A person has paused it, so no retry is due.
		decision.State.WatcherRetries = false
	}
	if decision.Skip != nil && decision.State.LastRun == store.Queued { // It gives up its place.
		decision.State.LastRun, decision.State.Cause = store.Unstarted, "It was moved while it waited for its turn."
	}
	if decision.Skip == nil {
		decision.State.WatcherRetries = false
		decision.State.Seen, decision.State.IsRevived = nil, f.State.IsRevived || f.CancelledAncestor != ""
		decision.State.HistoryCursor, decision.State.DeferredStatus = f.History.Cursor(), ""
	}
	return decision
}

// DecideOffline is for a run that cannot ask Paperclip, because it has no task or no token.
func DecideOffline(wake Wake, settings agentconfig.Task) Decision {
	if wake.reason == reasonRetry && settings.SafeToRepeat { // The first attempt asked for it, whatever woke that.
		settings.RunOn = nil
	}
	decision := Decide(Facts{Wake: wake, Settings: settings, Reply: wake.Reply, IsOurs: true, isOffline: true})
	decision.State.Inputs.Reason, decision.State.Inputs.Attempt = wake.reason, wake.Retry+1
	return decision
}

// Skipped is the result of a wake that runs nothing.
func Skipped(why string) *shared.Result {
	return &shared.Result{ExitCode: new(0), Summary: why, ResultJSON: []byte(`{"stdout":"","stderr":"","skipped":true}`)}
}

// WasSkipped recognises the resultJson of such a wake. A command's own has the adapter's version.
func WasSkipped(resultJSON []byte) bool {
	return gjson.GetBytes(resultJSON, "skipped").Bool() && !gjson.GetBytes(resultJSON, "adapterVersion").Exists()
}

// The actions that run the command.

func (s situation) run() Decision { return s.start(store.Inputs{Reason: s.reason}) }

func (s situation) start(inputs store.Inputs) Decision {
	state := s.State
	// A run that failed has not dealt with its comments. Release 0.3.0 stored no cursor for them.
	inputs.CommentsAfter = cmp.Or(state.CommentCursor, state.HistoryCursor)
	if s.hasFailed() {
		inputs.CommentsAfter = state.Inputs.CommentsAfter
	}
	state.Inputs, state.Inputs.Attempt, state.Retries = inputs, 1, 0
	return Decision{State: state}
}

// repeat gives the run the inputs of the one before.
func repeat(s situation) Decision {
	state := s.State
	state.Inputs.Attempt++
	state.Retries = 0
	return Decision{State: state}
}

// takeTurn gives the run the inputs that it was due with.
func (s situation) takeTurn() Decision { return Decision{State: s.State} }

func (s situation) retry() Decision {
	next := repeat(s)
	next.State.Retries = s.State.Retries + 1
	return next
}

func (s situation) runWithAnswer() Decision {
	next := s.start(store.Inputs{Reason: reasonCommented, Answer: s.Reply.Answer, Interaction: s.Reply.ID})
	if s.Reply.ID == s.State.Asked.ID {
		next.State.Inputs.About, next.State.Asked = s.State.Asked.About, store.Asked{}
	}
	return next
}

func (s situation) join() Decision {
	next := s.start(store.Inputs{Reason: ReasonJoin, Subtasks: s.State.Subtasks, Continues: s.State.Continues})
	next.State.Subtasks, next.State.Continues = nil, false
	return next
}

func (s situation) runOnRequest() Decision {
	reason := s.Wake.reason
	switch {
	case s.Wake.isOrder:
	case s.State.LastRun == "":
		reason = reasonAssigned
	case s.Wake.Kind != agentconfig.WakeTask || s.Wake.isRepeat():
		reason = reasonMoved
	}
	next := s.start(store.Inputs{Reason: reason})
	next.State.Subtasks, next.State.Rounds = nil, 0
	if !s.Reply.IsOpen {
		next.State.Asked = store.Asked{}
	}
	return next
}

// The actions that run nothing.

func (s situation) skip(skip store.Skip) Decision {
	skip.SawAllEnded = s.hasSubtasks() && s.allSubtasksEnded()
	skip.NeedsPerson = s.isActive() && s.subtasksNeedPerson()
	return Decision{State: s.State, Skip: &skip}
}

// stuck marks an action after which only a person can make the task go on, unless it has been set aside.
func stuck(action func(situation) Decision) func(situation) Decision {
	return func(s situation) Decision {
		decision := action(s)
		decision.Skip.NeedsPerson = decision.Skip.Status == client.Blocked
		return decision
	}
}

func keepAsItIs(s situation) Decision { return s.skip(store.Skip{}) }

func cancelUnstarted(s situation) Decision { return s.skip(store.Skip{Status: client.Cancelled}) }

// failForLostSubtasks leaves it to a person whether the sub-tasks are made again.
func (s situation) failForLostSubtasks() Decision {
	s.State = store.TaskState{
		LastRun:       store.Failed,
		Cause:         s.aboutLostSubtasks(),
		HistoryCursor: s.History.Cursor(),
		Inputs:        store.Inputs{Reason: reasonAssigned},
	}
	return s.skip(store.Skip{Status: client.Blocked})
}

// settle ends the wait for a person with a new status.
func settle(status client.Status) func(situation) Decision {
	return func(s situation) Decision { return s.skip(store.Skip{Status: status, Settles: true}) }
}

// putBack restores the status that the wake found. A task that was under way gets waitsIn, unless that is empty.
func putBack(waitsIn client.Status) func(situation) Decision {
	return func(s situation) Decision {
		if s.found == client.Todo || s.found == client.InProgress {
			return s.skip(store.Skip{Status: waitsIn})
		}
		return s.skip(store.Skip{Status: s.found})
	}
}

func (s situation) keepAwaitingReply() Decision {
	if s.State.Asked.About == client.Blocked {
		return putBack(client.Blocked)(s)
	}
	return putBack(client.InReview)(s)
}

// lookAgainLater sets a reminder. Beside a blocked sub-task, Paperclip tells nothing of the last one's end.
func (s situation) lookAgainLater() Decision {
	const shortest, longest = time.Minute, 24 * time.Hour
	wait := min(max(s.Now.Sub(s.State.HistoryCursor), shortest), longest)
	return s.skip(store.Skip{Status: client.InReview, RemindAt: s.Now.Add(wait)})
}

// postpone fails the run, because that is the only way to ask Paperclip for a retry.
func (s situation) postpone() Decision {
	result := shared.Refusal(shared.CodeReportedFailure, s.aboutNextAttempt())
	result.ErrorFamily, result.RetryNotBefore = "transient_upstream", s.State.RetryAt.UTC().Format(time.RFC3339)
	return Decision{State: s.State, Skip: &store.Skip{}, Result: &result}
}

// The messages.

func says(text string) func(situation) string { return func(situation) string { return text } }

func (s situation) whyNotRun() string {
	if s.runsOn(s.kind) {
		return "Nothing was run: nobody has asked for this task to be done now."
	}
	return fmt.Sprintf("Nothing was run: this was a %s wake, and the agent's runOn is %v.", s.kind, s.Settings.RunOn)
}

func (s situation) aboutNextAttempt() string {
	return fmt.Sprintf("Nothing was run: the next attempt waits until %s. The last one failed: %s",
		s.State.RetryAt.UTC().Format(time.RFC3339), s.State.Cause)
}

func (s situation) aboutRunOn() string {
	return fmt.Sprintf("Nothing was run: the agent's runOn is %v, so being given a task does not start it.",
		s.Settings.RunOn)
}

func (s situation) aboutMode() string {
	return fmt.Sprintf("Nothing was run: this task's mode is %.40s, which is not in the agent's workModes. "+
		"To have it carried out, set its mode to standard and move it to Todo.", s.Wake.Mode)
}

func (s situation) aboutFailure() string {
	return "Nothing was run, so the last run's failure stands.\n\n" + s.State.Cause
}

func (s situation) aboutAncestor() string { return AboutCancelledAncestor(s.CancelledAncestor) }

// AboutCancelledAncestor is the comment with which a sub-task is cancelled.
func AboutCancelledAncestor(name string) string {
	return fmt.Sprintf("Nothing was run, because %s is cancelled. Move this task to Todo to run it all the same.", name)
}

func (s situation) aboutLostSubtasks() string {
	return fmt.Sprintf("This task cannot join its sub-tasks: its record is lost, and %d of them are hidden or deleted. "+
		"Running it again starts over, and makes them all again.", s.LostSubtasks)
}
