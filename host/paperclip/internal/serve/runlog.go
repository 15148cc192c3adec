package serve

import (
	"cmp"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// runLog passes a run's events to the bridge.
type runLog struct {
	*call
	adapterType    string
	stdout, stderr textStream
	midLine        bool // of stderr
}

func (c *call) newRunLog(adapterType string) *runLog {
	l := &runLog{call: c, adapterType: adapterType}
	l.stdout.emit = func(chunk []byte) { l.emit("stdout", chunk) }
	l.stderr.emit = func(chunk []byte) {
		l.midLine = chunk[len(chunk)-1] != '\n'
		l.emit("stderr", chunk)
	}
	return l
}

func (l *runLog) emit(stream string, chunk []byte) {
	l.window.take(len(chunk))
	l.out.write(stream, l.id, chunk)
}

func (l *runLog) take(event shared.Event) {
	switch {
	case l.lasts && l.watched.Err() != nil: // The host keeps the end of the output.
	case event.Invocation != nil:
		_ = l.send("meta", struct { // Strings always encode.
			AdapterType string `json:"adapterType"`
			*shared.Invocation
		}{l.adapterType, event.Invocation})
	case event.Spawned != nil:
		spawned := map[string]any{"pid": event.Spawned.PID, "processGroupId": nil, "startedAt": event.Spawned.StartedAt}
		if event.Spawned.Group != 0 {
			spawned["processGroupId"] = event.Spawned.Group
		}
		_ = l.send("spawn", spawned)
	case event.Progress != "":
		_ = l.send("progress", event.Progress)
	case event.Warning != "":
		l.warn(event.Warning)
	default:
		l.stdout.write(event.Stdout)
		l.stderr.write(event.Stderr)
	}
}

func (l *runLog) warn(warning string) {
	line := "[" + strings.TrimSuffix(cmp.Or(l.adapterType, "process"), "_plugin") + " adapter] warning: " + warning + "\n"
	if l.midLine {
		line = "\n" + line
	}
	l.stderr.emitAll([]byte(line)) // The start of a character that is held back stays so.
}

func (l *runLog) flush() {
	l.stdout.flush()
	l.stderr.flush()
}
