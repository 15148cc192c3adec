package task

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// watch lets the watcher work for a time, and returns how many calls it made.
func (w *world) watch(duration time.Duration, troubles ...string) (calls int) {
	runner, before := w.newRunner(), w.calls
	w.troubles = troubles
	runner.Watch()
	time.Sleep(duration) // The clock is the test's own.
	w.kill()
	runner.Wait()
	return w.calls - before
}

func TestLookThatFindsNothingCostsTwoCallsAndNoRun(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.step("subtasks", nil)
		if calls := w.watch(10 * watchInterval); calls < 10 || calls > 20 || w.wake != "" {
			t.Errorf("ten looks made %d calls, and the wake %q", calls, w.wake)
		}
	})
}

func TestWatcherTellsOnceOfASubtaskThatCannotGoOn(t *testing.T) {
	for want, change := range map[string]func(*world){
		"k1 (One) is blocked":   func(w *world) { w.tasks["k1"].status = "blocked" },
		"k1 (One) is cancelled": func(w *world) { w.tasks["k1"].status = "cancelled" },
		"One was deleted":       func(w *world) { delete(w.tasks, "k1") },
	} {
		inWorld(t, "{}", func(t *testing.T, w *world) {
			w.step("subtasks", nil)
			change(w)
			for range 3 {
				w.watch(time.Minute)
				w.step("success", nil)
			}
			if len(w.jobs) != 1 || strings.Count(w.page(), want) != 1 || !strings.Contains(w.page(), "under way: k2") {
				t.Errorf("%s: the jobs are %v, and the page is %s", want, w.jobs, w.page())
			}
		})
	}
}

func TestLookThatMeetsErrorsDoesNotWaitForTheNextRound(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.step("subtasks", nil)
		w.tasks["k1"].status = "blocked"
		if w.watch(watchInterval, "502", "", "429"); w.wake == "" {
			t.Error("the parent was not woken")
		}
	})
}

func TestWatcherJoinsWhenTheLastSubtaskEndsWithoutAWake(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.step("subtasks", nil)
		w.tasks["k1"].status, w.tasks["k1"].isHidden, w.tasks["k2"].status = "done", true, "done"
		w.watch(time.Minute)
		w.settle(t)
		if len(w.jobs) != 2 || len(w.jobs[1].req.Subtasks) != 2 || w.watch(time.Hour) != 0 {
			t.Errorf("the jobs are %v", w.jobs)
		}
	})
}

func TestWatcherHasTheTokenRenewedBeforeItExpires(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.token = tokenFor(time.Hour)
		w.step("subtasks", nil)
		w.watch(25 * time.Minute)
		early := w.wake
		w.watch(10 * time.Minute)
		if early != "" || !w.step("success", nil) || len(w.jobs) != 1 {
			t.Errorf("the early wake is %q, and the jobs are %v", early, w.jobs)
		}
	})
}

func TestCancelledParentsUnstartedSubtasksAreCancelledUnlessAPersonMovedThem(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.step("subtasks", nil)
		w.befall("cancelled")
		w.move(w.tasks["k2"], "", "backlog")
		w.watch(time.Minute)
		if w.tasks["k1"].status != "cancelled" || w.tasks["k2"].status != "backlog" || w.watch(time.Hour) != 0 {
			t.Errorf("the sub-tasks are %s and %s", w.tasks["k1"].status, w.tasks["k2"].status)
		}
	})
}

func TestSubtaskUnderAnotherParentFailsTheFanOut(t *testing.T) {
	inWorld(t, "{}", func(t *testing.T, w *world) {
		w.step("adjusted", nil)
		if w.task().status != "blocked" || !strings.Contains(w.page(), "put under another parent") {
			t.Errorf("the task is %s, and the page is %s", w.task().status, w.page())
		}
	})
}

func TestStateIsSavedWhenNoAnswerToDoneEverComes(t *testing.T) {
	for call, isMet := 0, false; !isMet; call++ {
		inWorld(t, `{"state":true}`, func(t *testing.T, w *world) {
			w.step("success", slices.Concat(make([]string, call), []string{"then reset"}, slices.Repeat([]string{"502"}, 200)))
			isMet = w.task().status == "done"
			if broken := w.wronglyKept(); broken != "" {
				t.Error(broken)
			}
		})
	}
}

func TestLastAttemptLeavesNoHold(t *testing.T) {
	inWorld(t, `{"safeToRepeat":true}`, func(t *testing.T, w *world) {
		for range 5 {
			w.step("tempfail", nil)
			w.watch(2 * time.Minute)
		}
		if len(w.jobs) != 3 || w.jobs[2].req.Attempt != 3 || w.isHeld || w.task().status != "blocked" {
			t.Errorf("the jobs are %v, and the task is %s; held: %v", w.jobs, w.task().status, w.isHeld)
		}
	})
}

func TestLateBillIsSentOnceWhateverElseIsBilled(t *testing.T) {
	for _, trouble := range []string{"another cost", "then another cost"} {
		for call := range 6 {
			inWorld(t, `{"surviveRestart":true,"timeoutSec":60}`, func(t *testing.T, w *world) {
				w.step("success", slices.Concat([]string{"", "", "restart"}, make([]string, call), []string{trouble}))
				if w.bills["r0-"] != 1 {
					t.Errorf("with %s at call %d, the bills are %v after %v", trouble, call, w.bills, w.task().story())
				}
			})
		}
	}
}

func tokenFor(lifetime time.Duration) string {
	claims := fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(lifetime).Unix())
	return "made-up." + base64.RawURLEncoding.EncodeToString(claims) + ".token"
}

func TestNextRunDeliversForOneWhoseTokenHasExpired(t *testing.T) {
	inWorld(t, `{"state":true}`, func(t *testing.T, w *world) {
		w.token = tokenFor(0)
		w.step("files", nil)
		w.token = ""
		w.settle(t)
		if len(w.jobs) != 1 || w.task().status != "done" || len(w.runs) != 2 || w.bills["r1-"] != 0 {
			t.Errorf("the jobs are %v, and the task is %s", w.jobs, w.task().status)
		}
	})
}

func TestLateDeliveryUsesTheTokenOfTheRunThatWaitsForIt(t *testing.T) {
	inWorld(t, `{"runOn":["task"]}`, func(t *testing.T, w *world) {
		dir, _ := w.newRunner().Runs.PrivateDir()
		claim, _ := store.Store{Dir: dir}.TryClaim(store.Key("a", "t"))
		if err := claim.Save(&store.RunRecord{
			Phase: store.Delivering, ID: "dead", Agent: shared.Agent{ID: "a", CompanyID: "c"}, TaskID: "t",
			APIURL: "http://paperclip.test", Token: "made-up-token", Result: &shared.Result{Summary: "Loaded."},
		}); err != nil {
			t.Fatal(err)
		}
		claim.Release()
		began := time.Now()
		w.onlyWriter = "r0-"
		w.step("success", nil)
		if w.task().status != "done" || len(w.jobs) != 0 || time.Since(began) > time.Minute {
			t.Errorf("after %v, the task is %s and the jobs are %v", time.Since(began), w.task().status, w.jobs)
		}
	})
}

func TestRetryKeyDoublesItsDelay(t *testing.T) {
	inWorld(t, `{"safeToRepeat":true,"retry":{"attempts":5,"delaySec":600,"on":"exit_nonzero"}}`,
		func(t *testing.T, w *world) {
			var minutes []int
			for began := time.Now(); time.Since(began) < 6*time.Hour; w.watch(time.Minute) {
				if at := time.Since(began); w.step("failure", nil) {
					minutes = append(minutes, int(at.Minutes()))
				}
			}
			if len(w.jobs) != 5 || w.isHeld || !strings.HasSuffix(w.page(), "paperclip retry T-1` createdByRunId:r4-]]") {
				t.Errorf("the jobs are %v, and the page is %s", w.jobs, w.page())
			}
			for i, delay := range []int{10, 20, 40, 80} {
				if waited := minutes[i+1] - minutes[i]; waited < delay || waited > delay+2 {
					t.Errorf("the attempts came at the minutes %v", minutes)
				}
			}
		})
}
