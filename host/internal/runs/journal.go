package runs

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	journalName, oldJournalName = "journal.jsonl", "journal.old.jsonl"
	// The journal is two files, each of about rotateBytes at most.
	rotateBytes = 2 << 20
	// writeDelay makes one line of a short run's changes, and one write of a burst of runs.
	writeDelay = 100 * time.Millisecond
	// Past maxUnwritten runs, as when the disk hangs, further ones are left out.
	maxUnwritten = 2000
)

// journal appends records in the background.
type journal struct {
	dir runsDir
	// ready reports whether the directory can be used.
	ready func() bool

	writing   sync.Mutex
	mu        sync.Mutex
	unwritten map[int]record
	timer     *time.Timer
}

func (j *journal) add(r record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.unwritten == nil {
		j.unwritten, j.timer = map[int]record{}, time.AfterFunc(writeDelay, j.flush)
	}
	if _, known := j.unwritten[r.Number]; known || len(j.unwritten) < maxUnwritten {
		for i := range r.Output {
			r.Output[i].Data = bytes.Clone(r.Output[i].Data) // A short end may be part of a large chunk.
		}
		j.unwritten[r.Number] = r
	}
}

func (j *journal) flushWithin(limit time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		j.flush()
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

func (j *journal) flush() {
	j.writing.Lock()
	defer j.writing.Unlock()
	j.mu.Lock()
	records := j.unwritten
	j.unwritten = nil
	if records != nil {
		j.timer.Stop()
	}
	j.mu.Unlock()
	if records == nil || !j.ready() {
		return
	}
	var lines []byte
	for _, number := range slices.Sorted(maps.Keys(records)) {
		line, _ := json.Marshal(records[number]) // It holds plain values.
		// The first line break parts a write from one that was torn before it.
		lines = append(append(lines, '\n'), line...)
		if len(lines) > rotateBytes/8 {
			j.append(lines)
			lines = lines[:0]
		}
	}
	j.append(lines)
}

// append makes one write, which those of other hosts cannot get into the middle of.
func (j *journal) append(lines []byte) {
	path := j.dir.path(journalName)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	_, _ = file.Write(append(lines, '\n'))
	written, err := file.Stat()
	_ = file.Close()
	if err != nil || written.Size() < rotateBytes {
		return
	}
	j.dir.keepOutcomes()
	// Another host may have rotated it already.
	if current, err := os.Stat(path); err == nil && os.SameFile(current, written) {
		_ = os.Rename(path, j.dir.path(oldJournalName))
	}
}

// readJournal returns the latest record of each run. It skips lines that are torn, or of another format version.
func readJournal(dir runsDir) map[key]record { return readFiles(dir, oldJournalName, journalName) }

func readFiles(dir runsDir, names ...string) map[key]record {
	records := map[key]record{}
	for _, name := range names {
		file, err := os.Open(dir.path(name))
		if err != nil {
			continue
		}
		text, _ := io.ReadAll(io.LimitReader(file, 4*rotateBytes))
		_ = file.Close()
		for line := range bytes.Lines(text) {
			var r record
			if json.Unmarshal(line, &r) == nil && r.Version == formatVersion {
				records[r.key()] = r
			}
		}
	}
	return records
}
