package serve

import (
	"bytes"
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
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

// Paperclip drops the middle of a log chunk of more than 64 Ki characters.
const maxChunkBytes = 64 << 10

// textStream turns bytes that are cut anywhere into chunks of storable text.
type textStream struct {
	partial []byte
	emit    func(chunk []byte)
}

func (s *textStream) write(data []byte) {
	if len(s.partial) > 0 && len(data) > 0 {
		data, s.partial = append(s.partial, data...), nil
	}
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				data, s.partial = data[:start], bytes.Clone(data[start:])
			}
			break
		}
	}
	s.emitAll(data)
}

func (s *textStream) flush() {
	s.emitAll(s.partial)
	s.partial = nil
}

func (s *textStream) emitAll(data []byte) {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		data = bytes.Map(client.StorableRune, data)
	}
	for len(data) > 0 {
		end := min(len(data), maxChunkBytes)
		for end < len(data) && !utf8.RuneStart(data[end]) {
			end--
		}
		s.emit(data[:end])
		data = data[end:]
	}
}
