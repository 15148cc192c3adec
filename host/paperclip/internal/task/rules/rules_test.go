package rules

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

func TestEachRule(t *testing.T) {
	type (
		state   = store.TaskState
		history = client.History
	)
	now := time.Date(2030, 1, 8, 0, 0, 0, 0, time.UTC)
	movedTo := func(status client.Status) history { return history{{At: now, Actor: "user", Status: status}} }
	commented := history{{At: now, Actor: "user", Action: "issue.comment_added"}}
	subtasks := func(statuses ...client.Status) (all []Subtask) {
		for _, status := range statuses {
			all = append(all,
				Subtask{Summary: client.Summary{Identifier: "T-2", Status: status}, IsStuck: status == client.Blocked})
		}
		return all
	}
	reply := func(outcome shared.Outcome) client.Interaction {
		return client.Interaction{ID: "i", Answer: shared.Answer{Outcome: outcome}}
	}
	runOn := func(wakes ...agentconfig.Wake) agentconfig.Task { return agentconfig.Task{RunOn: wakes} }
	asked := state{LastRun: store.Waiting, Asked: store.Asked{ID: "i", About: client.InReview}}
	waiting, failed, open := state{LastRun: store.Waiting}, state{LastRun: store.Failed, Cause: "No rows."},
		state{LastRun: store.Open}

	cases := map[string]struct {
		reason string
		facts  Facts
		// want is the command's reason and attempt, or else the new status and a part of the message.
		want string
	}{
		"question withdrawn": {reasonCommented, Facts{State: asked, Reply: reply("")}, "blocked: withdrawn"},
		"result accepted":    {reasonCommented, Facts{State: asked, Reply: reply("accepted")}, "done: accepted"},
		"person replied": {
			"heartbeat_timer",
			Facts{State: asked, Reply: reply("rejected")},
			"issue_commented 1",
		},
		"join": {
			reasonCommented,
			Facts{State: waiting, Subtasks: subtasks("done")},
			ReasonJoin + " 1",
		},
		"another work mode": {
			reasonAssigned,
			Facts{Settings: agentconfig.Task{Modes: []agentconfig.Mode{"ask"}}},
			"blocked: mode is standard",
		},
		"parent cancelled":          {reasonAssigned, Facts{CancelledAncestor: "T-0"}, "cancelled: T-0 is cancelled"},
		"sub-tasks are lost":        {reasonAssigned, Facts{State: waiting, LostSubtasks: 1}, "blocked: hidden or deleted"},
		"waited for its turn":       {ReasonWatch, Facts{State: state{LastRun: store.Queued}}, "before 1"},
		"requested after a failure": {reasonMoved, Facts{State: failed, History: movedTo("todo")}, "before 2"},
		"requested":                 {reasonCommented, Facts{History: movedTo("todo")}, "issue_assigned 1"},
		"waits for its retry": {
			reasonCommented,
			Facts{State: state{LastRun: store.Retry, RetryAt: now.Add(time.Hour), WatcherRetries: true}},
			"blocked: waits until",
		},
		"retry is not due": {
			reasonCommented,
			Facts{State: state{LastRun: store.Retry, RetryAt: now.Add(time.Hour)}},
			": waits until",
		},
		"retry":                         {reasonRetry, Facts{State: state{LastRun: store.Retry}}, "before 2"},
		"never started":                 {reasonCommented, Facts{State: state{LastRun: store.Unstarted}}, "before 2"},
		"woken by hand after a failure": {"go", Facts{State: failed}, "before 2"},
		"woken by hand":                 {"go", Facts{State: open}, "go 1"},
		"comment during sub-tasks": {
			reasonCommented,
			Facts{
				State:    waiting,
				Subtasks: subtasks("todo"),
				History:  commented,
				Settings: runOn("comment"),
			},
			"issue_commented 1",
		},
		"comment or timer": {"heartbeat_timer", Facts{State: open}, "heartbeat_timer 1"},
		"wait ended":       {"approval_approved", Facts{State: waiting}, "approval_approved 1"},
		"reminder":         {"missing_issue_comment", Facts{State: open}, "missing_issue_comment 1"},
		"not ours":         {reasonCommented, Facts{State: open, Settings: runOn("task")}, ": a comment wake"},
		"set aside": {
			reasonCommented,
			Facts{State: open, History: movedTo("done"), Settings: runOn("task")},
			"done: a comment wake",
		},
		"a sub-task is blocked": {
			reasonCommented,
			Facts{
				State:    state{LastRun: store.Waiting, Continues: true},
				Subtasks: subtasks("blocked", "todo"),
			},
			"in_review: T-2 () is blocked",
		},
		"waits for sub-tasks": {
			ReasonJoin,
			Facts{State: waiting, Subtasks: subtasks("done", "cancelled")},
			"blocked: 1 of this task's 2",
		},
		"failure stands": {"missing_issue_comment", Facts{State: failed}, "blocked: No rows."},
		"waits for a reply": {
			ReasonJoin,
			Facts{State: state{LastRun: store.Waiting, Rounds: 1}, Reply: client.Interaction{ID: "i", IsOpen: true}},
			"in_review: reply",
		},
		"does not run on tasks":    {reasonAssigned, Facts{Settings: runOn("manual")}, "blocked: runOn is [manual]"},
		"waits for something else": {"missing_issue_comment", Facts{State: waiting}, "blocked: nobody has asked"},
		"not asked":                {"heartbeat_timer", Facts{State: open, Settings: runOn("task")}, ": a timer wake"},
	}
	for _, r := range rules {
		c, isTested := cases[r.name]
		c.facts.Wake, c.facts.IsOurs, c.facts.Now = ReadWake(fmt.Appendf(nil, `{"wakeReason":%q}`, c.reason)),
			r.name != "not ours", now
		c.facts.State.Inputs = store.Inputs{Reason: "before", Attempt: 1}
		got := Decide(c.facts)
		isRight := got.Skip == nil && fmt.Sprint(got.State.Inputs.Reason, " ", got.State.Inputs.Attempt) == c.want
		if status, part, isSkip := strings.Cut(c.want, ": "); isSkip && got.Skip != nil {
			isRight = string(got.Skip.Status) == status && strings.Contains(got.Result.Summary+got.Result.ErrorMessage, part)
		}
		if !isTested || got.Rule != r.name || !isRight {
			t.Errorf("%s: the rule %q gave %+v, %+v and %+v", r.name, got.Rule, got.State.Inputs, got.Skip, got.Result)
		}
	}
}

func TestManualListsTheRules(t *testing.T) {
	table := "| Rule | What happens |\n|---|---|\n"
	for _, r := range rules {
		table += fmt.Sprintf("| %s | %s |\n", r.name, r.manual)
	}
	if page, err := os.ReadFile("../../../../../docs/tasks.md"); err != nil ||
		!strings.Contains(string(page), table+"\n") {
		t.Errorf("docs/tasks.md (%v) must have this table:\n%s", err, table)
	}
}
