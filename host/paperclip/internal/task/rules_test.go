package task

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	configs = []string{
		`{}`, `{"runOn":["task"]}`, `{"runOn":["task"],"closeIssueOnSuccess":true,"safeToRepeat":true,"state":true}`,
		`{"runOn":["task"],"surviveRestart":true,"timeoutSec":60,"state":true}`,
	}
	deeds = []string{
		"comment", "backlog", "cancelled", "todo", "accept", "reject", "withdraw", "finish child", "cancel child",
	}
	faults = []string{"502", "429", "then reset", "restart", "crash", "then restart", "then crash", "disk full"}
)

func TestRulesHoldWhateverHappens(t *testing.T) {
	anyEnding := rapid.SampledFrom(slices.Sorted(maps.Keys(endings)))
	anyTrouble := rapid.SampledFrom(slices.Concat(deeds, faults, []string{"reassign"}))
	// A few troubles, each at any call of a run.
	anyTroubles := rapid.Custom(func(t *rapid.T) []string {
		troubles := make([]string, 16)
		for range rapid.IntRange(0, 3).Draw(t, "count") {
			troubles[rapid.IntRange(0, len(troubles)-1).Draw(t, "call")] = anyTrouble.Draw(t, "trouble")
		}
		return troubles
	})
	rapid.Check(t, func(outer *rapid.T) {
		dir := testbed.MemoryDir(t)
		rapid.SyncTest(outer, func(t *rapid.T) {
			w := newWorld(dir+"/host", rapid.SampledFrom(configs).Draw(t, "config"))
			wake := func(t *rapid.T) {
				w.step(anyEnding.Draw(t, "ending"), anyTroubles.Draw(t, "troubles"))
			}
			t.Repeat(map[string]func(*rapid.T){
				"a person acts": func(t *rapid.T) { w.befall(rapid.SampledFrom(deeds).Draw(t, "deed")) },
				"a wake":        wake,
				"all wakes": func(t *rapid.T) {
					wake(t)
					w.settle(t)
				},
			})
			w.settle(t)
		})
	})
}

// settle does the wakes that are left, undisturbed, and checks the rules.
func (w *world) settle(t interface{ Fatalf(string, ...any) }, about ...any) {
	for count := 0; w.step("success", nil); count++ {
		if count > 5 {
			t.Fatalf("the wakes do not end")
		}
	}
	for rule, broken := range map[string]string{
		"done means done": w.falselyDone(), "a person's change stands": w.overruled(), "work runs once": w.skippedOrRepeated(),
		"no task waits in silence": w.stranded(), "the page tells": w.untold(), "each step happens once": w.doubled(),
		"only a success moves the state": w.wronglyKept(),
	} {
		if broken != "" {
			t.Fatalf("%s\n%s: %s\nthe task is %s after %s\nthe jobs are %v\nthe runs are %v", fmt.Sprint(about...), rule, broken,
				w.task().status, w.task().story(), w.jobs, w.runs)
		}
	}
}

func (j job) String() string {
	return fmt.Sprint(j.run, j.ending, " for ", j.reason, j.req.Answer, j.req.Attempt)
}

func (w *world) page() string { return fmt.Sprint(w.task().comments) }

func (w *world) falselyDone() string {
	if w.task().status != "done" {
		return ""
	}
	last := w.jobs[len(w.jobs)-1]
	wasAccepted := slices.ContainsFunc(w.task().interactions, func(row object) bool { return row["status"] == "accepted" })
	switch {
	case wasAccepted && slices.ContainsFunc(w.jobs, func(j job) bool { return j.ending == "review" || j.req.Answer.Outcome == shared.OutcomeRejected }):
		return ""
	case last.wasCut || !slices.Contains([]string{"success", "files", "done"}, last.ending):
		return "the last job ended as " + last.ending
	case last.ending == "files" && strings.Count(fmt.Sprint(w.task().files), last.run) != 2:
		return "a file is missing"
	case last.req.Answer.Outcome == shared.OutcomeRejected && last.ending != "done":
		return "it was rejected"
	default:
		return ""
	}
}

func (w *world) overruled() string {
	// Paperclip itself reopens a held task, and wakes nobody who could put it back.
	if task := w.task(); w.moved != "" && task.status != w.moved && task.assignee == "a" && !w.isHeld {
		return "it was moved to " + w.moved
	}
	return ""
}

func (w *world) skippedOrRepeated() string {
	allowed := w.words
	for i, job := range w.jobs {
		switch {
		case job.ending == "subtasks":
			allowed++
		case strings.Contains(w.config, "safeToRepeat") && (job.ending == "tempfail" || job.wasCut):
			allowed++
		}
		// A join's first attempt may have been lost before its command started.
		isFirstJoin := i > 0 && w.jobs[i-1].ending == "subtasks" && job.reason == "issue_children_completed"
		isRepeat := job.req.Attempt > 1 && i > 0 && !w.jobs[i-1].wasCut && w.jobs[i-1].req.Attempt == job.req.Attempt-1
		if isRepeat && !isFirstJoin &&
			(job.reason != w.jobs[i-1].reason || job.req.Answer != w.jobs[i-1].req.Answer) {
			return job.run + " has other inputs than the run that it repeats"
		}
	}
	switch task := w.task(); {
	case len(w.jobs) > allowed:
		return fmt.Sprintf("%d jobs ran, and %d were asked for", len(w.jobs), allowed)
	case len(w.jobs) == 0 && w.moved == "" && task.assignee == "a" && !w.isHeld && task.status != "backlog" && task.status != "cancelled":
		return "nothing ran"
	default:
		return ""
	}
}

func (w *world) stranded() string {
	switch task := w.task(); {
	case task.assignee != "a" || w.isHeld:
		return ""
	case task.status == "todo" || task.status == "in_progress":
		return "nobody works on it"
	case task.status == "in_review" && w.pending() == nil:
		return "nobody is asked"
	case task.status == "backlog" && !slices.ContainsFunc(task.activity, func(row object) bool {
		return row["actorType"] == "user" && strings.Contains(fmt.Sprint(row), "to:backlog")
	}):
		return "it is left in the backlog"
	case strings.Contains(task.descriptor, "Waiting for its sub-tasks") && len(w.children("todo", "backlog")) == 0:
		return "its sub-tasks have ended"
	default:
		return ""
	}
}

func (w *world) untold() string {
	for _, job := range w.jobs {
		if job.wasCut || w.runs[job.run] == "cancelled" {
			continue
		}
		want := map[string]string{"failure": "Cause of " + job.run, "tempfail": "Cause of " + job.run, "refused file": "Could not attach " + job.run}[job.ending]
		if page := strings.ReplaceAll(w.page(), "\u2060", ""); !strings.Contains(page, want) ||
			!strings.Contains(page, `Summary C:\new of `+job.run) {
			return "it lacks the end of " + job.run
		}
		if w.bills[job.run] != 1 {
			return fmt.Sprintf("%s was billed %d times", job.run, w.bills[job.run])
		}
	}
	return ""
}

// Each job adds its run's id to the state that it was given.
func (w *world) wronglyKept() string {
	kept, err := adapterdir.AgentState{Dir: w.newRunner().Runs.Dir(), ID: "a"}.Read()
	if err != nil || !strings.Contains(w.config, "state") {
		return strings.TrimSuffix(fmt.Sprint(err), "<nil>")
	}
	for i, job := range w.jobs {
		isKept := strings.Contains(string(kept), job.run)
		switch {
		case !strings.HasPrefix(string(kept), string(job.req.State)):
			return fmt.Sprintf("%s had %q, and that became %q", job.run, job.req.State, kept)
		case isKept && (job.wasCut || slices.Contains([]string{"failure", "tempfail", "refused file", "bad subtask"}, job.ending)):
			return job.run + " moved it"
		case isKept && job.ending == "subtasks" && !slices.ContainsFunc(w.children("todo", "done", "cancelled"), func(child *modelTask) bool { return child.madeBy == job.run }):
			return job.run + " moved it, and started no sub-task"
		case !isKept && i == len(w.jobs)-1 && w.task().status == "done" && job.ending == "success":
			return job.run + " closed the task, and its state is lost"
		}
	}
	return ""
}

func (w *world) doubled() string {
	seen := map[string]bool{}
	for _, row := range slices.Concat(w.task().files, w.task().comments) {
		if text := fmt.Sprint(row); seen[text] && row["createdByRunId"] != "" {
			return text
		}
		seen[fmt.Sprint(row)] = true
	}
	for _, job := range w.jobs {
		var made []string
		for _, child := range w.children() {
			if child.madeBy == job.run {
				made = append(made, child.status)
			}
		}
		isStarted := func(status string) bool { return status == "todo" || status == "done" }
		if len(made) > 2 || slices.ContainsFunc(made, isStarted) && (len(made) != 2 || job.ending != "subtasks") {
			return fmt.Sprintf("%s made the sub-tasks %v", job.run, made)
		}
	}
	return ""
}

// Chance seldom puts a trouble at the one call where it matters.
func TestRulesHoldWithAnyTroubleAtAnyCall(t *testing.T) {
	for _, ending := range slices.Sorted(maps.Keys(endings)) {
		for i, trouble := range slices.Concat(deeds[:4], faults, []string{"reassign", "accept"}) {
			for call, isMet := 0, true; isMet; call++ {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(testbed.MemoryDir(t)+"/host", configs[(i+call)%len(configs)])
					w.step(ending, append(make([]string, call), trouble))
					isMet = len(w.troubles) == 0
					if isMet {
						w.settle(t, ending, " with ", trouble, " at call ", call, " and ", w.config)
					}
				})
			}
		}
	}
}
