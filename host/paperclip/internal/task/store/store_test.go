package store

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
)

func claimWith(t *testing.T, state string) (claim *Claim, path string) {
	dir := t.TempDir()
	path = dir + "/tasks/agent-1_task-1.json"
	claim, err := Store{Dir: dir}.TryClaim(Key("agent-1", "task-1"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(claim.Release)
	if err := os.WriteFile(path, []byte(state), 0o600); err != nil {
		t.Fatal(err)
	}
	return claim, path
}

// Every later release must open this, and lose nothing of it.
func TestFormat1OpensWhole(t *testing.T) {
	const stored = `{"v":1,"value":{"state":"retry","mark":"2030-01-08T09:00:00Z",` +
		`"inputs":{"reason":"issue_commented","attempt":2,"answer":{"key":"yes","text":"Yes","outcome":"answered"},"interaction":"i-1","about":"blocked","subtasks":["s-1"]},` +
		`"cause":"It failed.","retries":1,"rounds":1,"retryAt":"2030-01-08T10:00:00Z","asked":{"id":"i-2","about":"in_review"},"subtasks":["s-2"],"parked":"done"}}`
	claim, path := claimWith(t, stored)
	state, err := claim.TaskState()
	if err == nil {
		err = errors.Join(os.Remove(path), claim.Finish(state, ""))
	}
	if again, _ := os.ReadFile(path); err != nil || string(again) != stored {
		t.Errorf("got %s, %v", again, err)
	}
}

func TestRecordOfALaterReleaseIsRefusedAndADamagedOneCountsAsLost(t *testing.T) {
	later, _ := claimWith(t, `{"v":2,"value":{"state":7}}`)
	if _, err := later.TaskState(); err == nil || !strings.Contains(err.Error(), "of a later release") {
		t.Errorf("a later one gave %v", err)
	}
	damaged, _ := claimWith(t, `{"v":1,"value":{"state":"waiting","subtasks":7}}`)
	if state, err := damaged.TaskState(); err != nil || state.LastRun != "" {
		t.Errorf("a damaged one gave %+v, %v", state, err)
	}
}

func TestPhaseOfAStoredRun(t *testing.T) {
	for stored, want := range map[string]Phase{
		`"id":"r-2"`: Running, `"id":"r-2","result":{},"late":true`: Delivering, // As release 0.3.0 stored them.
		`"id":"r-2","phase":"preparing"`: Preparing, `"id":"r-1","phase":"late"`: Delivered,
	} {
		claim, _ := claimWith(t, `{"v":1,"value":{"delivered":"r-1"}}`)
		document := strings.NewReader(`{"v":1,"value":{` + stored + `}}`)
		if err := adapterdir.WriteFile(claim.path("deliveries", claim.key, "run.json"), document, 0o600); err != nil {
			t.Fatal(err)
		}
		if run, err := claim.Run(); err != nil || run.Phase != want {
			t.Errorf("%s gave %+v, %v", stored, run, err)
		}
	}
}
