package launch

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const maxLastWords, maxLineBytes = 300, 64 << 10

// pluginLog relays a plugin's stderr to the host's logger. go-plugin can do that too, but panics on some JSON lines.
type pluginLog struct {
	logger hclog.Logger

	mu        sync.Mutex
	last      string
	crashed   bool
	protocols string
}

// lineWriter cuts one stream into lines for the log.
type lineWriter struct {
	log     *pluginLog
	partial []byte
}

func (l *pluginLog) writer() *lineWriter { return &lineWriter{log: l} }

func (w *lineWriter) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		w.partial = append(w.partial, piece...)
		if piece[len(piece)-1] == '\n' || len(w.partial) >= maxLineBytes {
			w.flush()
		}
	}
	return len(data), nil
}

func (w *lineWriter) flush() {
	if text := strings.TrimSpace(string(w.partial)); text != "" {
		w.log.take(text)
	}
	w.partial = w.partial[:0]
}

func (l *pluginLog) relay(stderr io.Reader) {
	lines := l.writer()
	_, _ = io.Copy(lines, stderr)
	lines.flush()
}

func (l *pluginLog) take(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var fields map[string]any
	_ = json.Unmarshal([]byte(line), &fields)
	message, isEntry := fields["@message"].(string)
	levelName, _ := fields["@level"].(string)
	level := hclog.LevelFromString(levelName)
	if offered, ok := fields["protocols"].(string); ok && message == "offering" {
		l.protocols = offered
		return
	}
	// The first line of a Go crash says more than the last.
	if !l.crashed && (!isEntry || level >= hclog.Warn) {
		l.last = strings.ToValidUTF8(line[:min(len(line), maxLastWords)], "")
		l.crashed = strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
	}
	switch {
	case l.crashed:
		l.logger.Error(line)
	case !isEntry || level == hclog.NoLevel:
		l.logger.Debug(line)
	default:
		var pairs []any
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if !strings.HasPrefix(key, "@") {
				pairs = append(pairs, key, fields[key])
			}
		}
		l.logger.Log(level, message, pairs...)
	}
}

func (l *pluginLog) lastWords() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

// offered returns the protocol versions that the plugin listed, if it did.
func (l *pluginLog) offered() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.protocols
}
