package task

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestAWakeGivesWayToALateDelivery(t *testing.T) {
	registry := runs.New(adapterdir.Dir(t.TempDir()), hclog.NewNullLogger())
	registry.Close()
	dir, err := registry.PrivateDir()
	held, claimErr := store.Store{Dir: dir}.TryClaim(store.Key("agent", "task"))
	if err = errors.Join(err, claimErr); err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	if err := held.Save(
		&store.RunRecord{ID: "survivor", Late: true, Survives: true, Result: &shared.Result{}},
	); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		w := &wake{
			Wake:   rules.Wake{TaskID: "task"},
			Runner: &Runner{Runs: registry},
			req:    shared.Request{Agent: shared.Agent{ID: "agent"}},
		}
		if claim, instead := w.claim(t.Context()); claim != nil || instead.ErrorCode != "" ||
			!strings.Contains(instead.Summary, "survivor has outlived") {
			t.Errorf("got %v, %+v", claim, instead)
		}
	})
}

func TestRecordsKeptElsewhereAreHiddenFromTheCommand(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	w := newWorld(os.DevNull+"/adapters", "{}")
	w.step("success", nil)
	hidden := w.jobs[0].req.Protected.Hidden
	if len(hidden) != 1 || filepath.Dir(hidden[0]) != os.TempDir() || w.task().status != "done" {
		t.Errorf("%q is hidden, and the task is %s", hidden, w.task().status)
	}
	if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestRecordsKeptElsewhereAreHiddenFromARunThatBeganBefore(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	w := newWorld(os.DevNull+"/adapters", "{}")
	runner := w.newRunner()
	defer runner.Wait()
	runner.Execute(t.Context(), t.Context(), shared.Request{Config: []byte("{}")}, Observer{})
	later, err := runner.fallback.open()
	if hidden := w.jobs[0].req.Protected.Hidden; err != nil || len(hidden) != 1 || hidden[0] != later {
		t.Errorf("%q is hidden, and records go to %s (%v)", hidden, later, err)
	}
}
