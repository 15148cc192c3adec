package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	formatVersion = 1
	// Past maxWaiting events, or after lifetime, one is dropped.
	maxWaiting = 2000
	lifetime   = 7 * 24 * time.Hour
)

// Event is one thing to tell. Its texts are masked already.
type Event struct {
	Version int `json:"v"`
	// ID is that of the run.
	ID   string    `json:"id"`
	At   time.Time `json:"at"`
	Kind string    `json:"kind"`
	// Task is the key, and is empty for a run without a task.
	Task  string `json:"task,omitempty"`
	Title string `json:"title,omitempty"`
	Agent string `json:"agent"`
	Link  string `json:"link,omitempty"`
	Cause string `json:"cause"`
	// Group is the same for the events that are told together, such as those of one fan-out. MayHaveSiblings is true when
	// it is worth waiting a moment for more of them.
	Group           string `json:"group"`
	MayHaveSiblings bool   `json:"mayHaveSiblings,omitempty"`
}

// Outbox holds the events of an adapters directory.
type Outbox struct{ configPath, dir string }

// OutboxOf touches no file.
func OutboxOf(adaptersDir string) Outbox {
	dir := adapterdir.Dir(adaptersDir)
	return Outbox{dir.Path(shared.NotifyFile), filepath.Join(dir.Runs(), "alerts")}
}

// IsConfigured reports whether there is a notify.json, right or wrong.
func (o Outbox) IsConfigured() bool {
	_, err := os.Lstat(o.configPath)
	return err == nil
}

// Add keeps an event even while notify.json has a mistake, so that mending that delivers it.
func (o Outbox) Add(event Event) error {
	c, err := readConfig(o.configPath)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !slices.Contains(c.on, event.Kind):
		return nil
	case o.Count() >= maxWaiting:
		return fmt.Errorf("%d alerts wait already", maxWaiting)
	}
	event.Version, event.At, event.Cause = formatVersion, time.Now().UTC(), fmt.Sprintf("%.1000s", event.Cause)
	data, _ := json.Marshal(event) // It holds plain values.
	return cmp.Or(os.MkdirAll(o.dir, 0o700), adapterdir.WriteFile(o.pathOf(event), bytes.NewReader(data), 0o600))
}

func (o Outbox) pathOf(event Event) string {
	return filepath.Join(o.dir, url.QueryEscape(event.ID)+".json")
}

func (o Outbox) failurePath() string { return filepath.Join(o.dir, "failure") }

func (o Outbox) paths() (paths []string) {
	entries, _ := os.ReadDir(o.dir) // There may have been none yet.
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			paths = append(paths, filepath.Join(o.dir, entry.Name()))
		}
	}
	return paths
}

// Count returns how many events wait.
func (o Outbox) Count() int { return len(o.paths()) }

// waiting returns the events, oldest first, and removes those that are damaged or too old.
func (o Outbox) waiting() (events []Event) {
	for _, path := range o.paths() {
		var event Event
		data, err := os.ReadFile(path)
		switch _ = json.Unmarshal(data, &event); {
		case err != nil || event.Version > formatVersion:
		case time.Since(event.At) > lifetime:
			_ = os.Remove(path)
		default:
			events = append(events, event)
		}
	}
	slices.SortFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events
}

func (o Outbox) remove(events []Event) {
	for _, event := range events {
		_ = os.Remove(o.pathOf(event)) // Then it is told again.
	}
}

// Check says whether alerts get through.
func (o Outbox) Check() shared.Check {
	c, err := readConfig(o.configPath)
	failure, _ := os.ReadFile(o.failurePath()) // There is none while all is well.
	check := shared.Check{Code: "alerts", Level: shared.LevelWarn, Hint: "Mend it, and then run: adapter-host notify test"}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		check.Level, check.Message, check.Hint = shared.LevelInfo, "Nobody is told of failures.", "Name a webhook in "+o.configPath+"."
	case err != nil:
		check.Message = fmt.Sprintf("No alert is sent, and %d wait: %v.", o.Count(), err)
	case len(failure) > 0 && o.Count() > 0:
		check.Message = fmt.Sprintf("The webhook takes no alert, and %d wait: %s.", o.Count(), failure)
	default:
		check.Level, check.Message, check.Hint = shared.LevelInfo, fmt.Sprintf("A webhook is told of: %s.",
			strings.Join(c.on, ", ")), ""
	}
	return check
}

// SendTest posts an event at once.
func (o Outbox) SendTest(ctx context.Context) error {
	c, err := readConfig(o.configPath)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf(`there is no %s; put {"version": 1, "url": "https://..."} into it`, o.configPath)
	} else if err != nil {
		return err
	}
	return post(ctx, c.url, message{Event: "test", Text: "This is a test of the alerts of adapter-host."})
}
