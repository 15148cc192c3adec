package launch

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const maxLastWords = 300

// pluginLog relays a plugin's stderr to the host's logger. go-plugin can do that too, but panics on some JSON lines.
type pluginLog struct {
	logger hclog.Logger

	mu        sync.Mutex
	last      string
	crashed   bool
	protocols string
}

func (l *pluginLog) relay(stderr io.Reader) {
	reader := bufio.NewReaderSize(stderr, 64<<10)
	for {
		line, err := reader.ReadSlice('\n')
		if text := strings.TrimSpace(string(line)); text != "" {
			l.take(text)
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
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
