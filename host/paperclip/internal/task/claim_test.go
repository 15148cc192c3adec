package task

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/gather"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestAWakeGivesWayToALateDelivery(t *testing.T) {
	registry := runs.New(store.Dir(t.TempDir()), hclog.NewNullLogger())
	registry.Close()
	dir, err := registry.PrivateDir()
	held, claimErr := record.Store(dir).TryClaim(record.Key("agent", "task"))
	if err = errors.Join(err, claimErr); err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	if err := held.Save(&record.Run{ID: "survivor", Late: true, Survives: true, Result: &shared.Result{}}); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		w := &wake{Wake: gather.Wake{TaskID: "task"}, Runner: &Runner{Runs: registry}, req: shared.Request{Agent: shared.Agent{ID: "agent"}}}
		if claim, instead := w.claim(t.Context()); claim != nil || instead.ErrorCode != "" || !strings.Contains(instead.Summary, "survivor has outlived") {
			t.Errorf("got %v, %+v", claim, instead)
		}
	})
}
