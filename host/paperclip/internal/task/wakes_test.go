package task

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
)

func inWorld(t *testing.T, config string, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(testbed.MemoryDir(t)+"/host", config)) })
}

func TestLastSubtaskEndsDuringAnotherRun(t *testing.T) {
	inWorld(t, `{"runOn":["task"]}`, func(t *testing.T, w *world) {
		w.step("subtasks", nil)
		w.befall("finish child")
		w.befall("comment")
		w.step("success", []string{"", "", "finish child"})
		w.settle(t)
		if len(w.jobs) != 2 || w.jobs[1].reason != "issue_children_completed" || w.byKey["join:r1-"] == nil {
			t.Errorf("the jobs are %v", w.jobs)
		}
	})
}

func TestCommentBeforeARetryIsDueRunsNothing(t *testing.T) {
	inWorld(t, `{"runOn":["task"],"safeToRepeat":true}`, func(t *testing.T, w *world) {
		w.retryNotBefore = time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
		w.step("tempfail", nil)
		w.befall("comment")
		w.step("success", nil)
		if len(w.jobs) != 1 || w.wake != "transient_failure_retry" ||
			!strings.Contains(w.page(), "waits until "+w.retryNotBefore) {
			t.Errorf("the jobs are %v, and the next wake is %q", w.jobs, w.wake)
		}
		w.settle(t)
	})
}

func TestSubtaskGetsItsParametersAndWakesAParentThatContinues(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		task, parent := w.task(), &modelTask{id: "p", status: "in_review", assignee: "b"}
		w.tasks["p"], w.tasks["failed"] = parent, &modelTask{id: "failed", status: "blocked", parent: "p"}
		task.parent, task.activity, task.more = "p", nil, object{
			"createdByAgentId": "b", "description": client.Describe("Load it.", []byte(`{"day":8}`)),
			"ancestors": []object{{"id": "p", "status": parent.status, "assigneeAgentId": "b"}},
		}
		w.log(task, "parents-run", "issue.created", object{"status": "todo"})
		dir, _ := w.newRunner().Runs.PrivateDir()
		claim, err := store.Store{Dir: dir}.TryClaim(store.Key("b", "p"))
		if err != nil || claim.Finish(store.TaskState{Continues: true}, "") != nil {
			t.Fatal("the parent's record was not stored", err)
		}
		claim.Release()
		w.step("success", []string{"", "", "502"})
		if params := string(w.jobs[0].req.Params); params != `{"variables":{"day":8}}` || len(parent.comments) != 1 {
			t.Errorf("the parameters are %s, and the parent has the comments %v", params, parent.comments)
		}
	})
}

func TestRoutinesTaskGetsItsTriggerOrDoesNotStart(t *testing.T) {
	for later, want := range map[int]string{0: `{"variables":{"day":8}}`, 150: `{"variables":{"day":8}}`, 200: "not among the routine's last 200"} {
		inWorld(t, "{}", func(t *testing.T, w *world) {
			w.task().activity, w.task().more = nil,
				object{"originKind": "routine_execution", "originId": "r", "originRunId": "ours"}
			w.triggers = append(slices.Repeat([]object{{"id": "other"}}, later),
				object{"id": "ours", "triggerPayload": object{"variables": object{"day": 8}}})
			w.step("success", nil)
			got := w.page()
			if len(w.jobs) > 0 {
				got = string(w.jobs[0].req.Params)
			}
			if !strings.Contains(got, want) {
				t.Errorf("after %d later triggers, got %s", later, got)
			}
		})
	}
}

func TestDeliveredRunIsNotTakenForALostOneWhenTheDiskIsFull(t *testing.T) {
	inWorld(t, `{"runOn":["task"],"safeToRepeat":true}`, func(t *testing.T, w *world) {
		w.step("success", []string{"", "disk full"})
		w.befall("comment")
		w.settle(t)
		if len(w.jobs) != 1 || w.task().status != "done" || strings.Contains(w.page(), "died") {
			t.Errorf("the jobs are %v, and the task is %s after %s", w.jobs, w.task().status, w.task().story())
		}
	})
}

func TestACancelStandsWhenASlowWriteLandsAfterIt(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.crossesWrite = "cancelled"
		w.step("success", nil)
		time.Sleep(time.Minute) // The clock is the test's own.
		w.mu.Lock()
		defer w.mu.Unlock()
		if story := w.task().story(); w.task().status != "cancelled" || !strings.Contains(story, "done") {
			t.Errorf("the task is %s after %s", w.task().status, story)
		}
	})
}

func TestACommentRunsNothingAfterALaterMoveThatARunHasPutBack(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.step("success", []string{"", "comment", "", "", "backlog"})
		w.settle(t)
		if story := w.task().story(); len(w.jobs) != 1 || !strings.Contains(story, "from:done to:backlog") {
			t.Errorf("the jobs are %v, after %s", w.jobs, story)
		}
	})
}

func TestEveryPhaseThatIsStoredCanBeResumed(t *testing.T) {
	for phase, events := range transitions {
		if _, goesOn := events[stepDone]; !goesOn || phase != store.Closing && events[hostDied].next != store.Late {
			t.Errorf("%s has the transitions %v", phase, events)
		}
	}
}
