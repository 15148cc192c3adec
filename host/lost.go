package host

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	keptOutputBytes = 24 << 10
	// A dying process closes its connection a moment before it can be reaped.
	endingWait             = 500 * time.Millisecond
	supervisorPollInterval = 20 * time.Millisecond
)

// outputTail keeps the end of a run's output, and who supervises it, to make the result that a dead plugin cannot.
type outputTail struct {
	stdout, stderr recentBytes
	spawned        shared.Spawned
}

type recentBytes struct {
	data  []byte
	total int
}

func (r *recentBytes) add(data []byte) {
	r.total += len(data)
	if len(r.data)+len(data) > 2*keptOutputBytes {
		r.data = append(r.data[:0], r.data[len(r.data)-max(0, keptOutputBytes-len(data)):]...)
	}
	r.data = append(r.data, data[max(0, len(data)-keptOutputBytes):]...)
}

func (t *outputTail) note(event shared.Event) {
	t.stdout.add(event.Stdout)
	t.stderr.add(event.Stderr)
	if event.Spawned != nil {
		t.spawned = *event.Spawned
	}
}

// awaitStop waits for the supervisor that outlives the plugin, so that the caller's next run cannot overlap this one.
// It reports whether the work is known to have stopped.
func (t *outputTail) awaitStop(kill <-chan struct{}) bool {
	if t.spawned.Supervisor == 0 {
		return false
	}
	for deadline := time.After(t.spawned.StopTimeout); launch.IsAlive(t.spawned.Supervisor); {
		select {
		case <-time.After(supervisorPollInterval):
		case <-deadline:
			return false
		case <-kill:
			return false
		}
	}
	return true
}

func (t *outputTail) lostResult(plugin *instance, stopped bool) shared.Result {
	how := "the connection broke"
	select {
	case <-plugin.Exited():
		how = plugin.ExitStatus() // Its log is about all its runs, so none of that is quoted.
	case <-time.After(endingWait):
	}
	details := map[string]any{"adapterVersion": plugin.Description.Version}
	for name, stream := range map[string]recentBytes{"stdout": t.stdout, "stderr": t.stderr} {
		details[name] = strings.ToValidUTF8(string(stream.data[max(0, len(stream.data)-keptOutputBytes):]), "\uFFFD")
		if stream.total > keptOutputBytes {
			details[name+"Truncated"] = true
		}
	}
	state := "Its work may still be stopping."
	if stopped {
		state = "Its command has been stopped."
	}
	encoded, _ := json.Marshal(details)
	return shared.Result{
		ErrorCode: shared.CodePluginLost,
		ErrorMessage: fmt.Sprintf("The %s plugin was lost during the run (%s), so the run's outcome is unknown. %s Check what it had done before you run it again.",
			plugin.Description.Type, how, state),
		ResultJSON: encoded,
	}
}
