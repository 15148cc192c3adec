package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	keptOutputBytes = 24 << 10
	// A dying process closes its connection a moment before it can be reaped.
	endingWait = 500 * time.Millisecond
)

// ResultOf turns an error of Execute into a result, for a caller that must report one.
func ResultOf(err error) shared.Result {
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrClosed) {
		return shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The run could not start: %v", err))
	}
	result := shared.Refusal(shared.CodePluginLost, fmt.Sprintf("The plugin gave no result, so the run's outcome is unknown: %v", err))
	result.NotStarted = false
	return result
}

// recentOutput is the end of a run's output, from which the host makes the result that a dead plugin cannot.
type recentOutput struct {
	stdout, stderr recentBytes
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

func (o *recentOutput) note(event shared.Event) {
	o.stdout.add(event.Stdout)
	o.stderr.add(event.Stderr)
}

func (o *recentOutput) lostResult(plugin *instance) shared.Result {
	how := "the connection broke"
	select {
	case <-plugin.Exited():
		how = plugin.Ending()
	case <-time.After(endingWait):
	}
	details := map[string]any{"adapterVersion": plugin.Description.Version}
	for name, stream := range map[string]recentBytes{"stdout": o.stdout, "stderr": o.stderr} {
		details[name] = strings.ToValidUTF8(string(stream.data[max(0, len(stream.data)-keptOutputBytes):]), "\uFFFD")
		if stream.total > keptOutputBytes {
			details[name+"Truncated"] = true
		}
	}
	encoded, _ := json.Marshal(details)
	return shared.Result{
		ErrorCode: shared.CodePluginLost,
		ErrorMessage: fmt.Sprintf("The %s plugin was lost during the run (%s), so the run's outcome is unknown. Check what it had done before you run it again.",
			plugin.Description.Type, how),
		ResultJSON: encoded,
	}
}
