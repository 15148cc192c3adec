package task

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
)

func claimWith(t *testing.T, standing string) (claim *record.Claim, path string) {
	dir := t.TempDir()
	path = dir + "/tasks/agent-1_task-1.json"
	claim, err := record.Store(dir).TryClaim(record.Key("agent-1", "task-1"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(claim.Release)
	if err := os.WriteFile(path, []byte(standing), 0o600); err != nil {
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
	standing, err := claim.Standing()
	if err == nil {
		err = errors.Join(os.Remove(path), claim.Finish(standing))
	}
	if again, _ := os.ReadFile(path); err != nil || string(again) != stored {
		t.Errorf("got %s, %v", again, err)
	}
}

func TestUnreadableRecordIsNotTakenForNone(t *testing.T) {
	for stored, want := range map[string]string{`{"v":2,"value":{"state":7}}`: "of a later release", `{"v":1,"val`: "remove it"} {
		claim, _ := claimWith(t, stored)
		if _, err := claim.Standing(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", stored, err)
		}
	}
}
