package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/gather"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	claimPause = 25 * time.Millisecond
	// claimPatience is how long a wake waits for the task's previous run to be delivered.
	claimPatience = 5 * time.Minute
	// survivorPatience is shorter, because Paperclip refuses a late delivery while the wake that waits for it has the task.
	survivorPatience = 5 * time.Second
)

// fallback is the store of a host that cannot write to the adapters directory.
type fallback struct {
	ahead sync.Once
	mu    sync.Mutex
	dir   string
}

func (f *fallback) open() (_ record.Store, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dir == "" {
		f.dir, err = os.MkdirTemp("", "paperclip-tasks-")
	}
	return record.Store(f.dir), err
}

// paths returns the directory, if it has been made.
func (f *fallback) paths() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dir == "" {
		return nil
	}
	return []string{f.dir}
}

func (f *fallback) remove() {
	for _, dir := range f.paths() {
		_ = os.RemoveAll(dir)
	}
}

// exposedRecords returns what a sandbox must hide, since records hold runs' real tokens. It can hide only what exists, so
// the first run makes the fallback, even if it needs none itself.
func (t *Runner) exposedRecords() []string {
	t.fallback.ahead.Do(func() {
		if _, err := t.Runs.PrivateDir(); err != nil {
			_, _ = t.fallback.open() // A run that needs it says what is wrong.
		}
	})
	return t.fallback.paths()
}

func (w *wake) store() (record.Store, error) {
	dir, err := w.Runs.PrivateDir()
	if err == nil {
		return record.Store(dir), nil
	}
	w.warn(fmt.Sprintf("What this task is owed will be forgotten when Paperclip restarts, and a second copy of this run could start: %v.", err))
	return w.fallback.open()
}

// claim waits until the task's previous run has been delivered. It returns a result if nothing is to run.
func (w *wake) claim(ctx context.Context) (*record.Claim, *shared.Result) {
	ctx, cancel := context.WithTimeoutCause(ctx, claimPatience, errors.New("an earlier run of this task has not been delivered yet"))
	defer cancel()
	store, err := w.store()
	began := time.Now()
	for key := record.Key(w.req.Agent.ID, w.TaskID); err == nil; err = context.Cause(ctx) {
		var claim *record.Claim
		if claim, err = store.TryClaim(key); err != nil {
			break
		}
		if claim != nil {
			previous, err := claim.Run()
			if err != nil {
				claim.Release()
				return nil, notStarted(err)
			}
			if previous == nil {
				return claim, nil
			}
			w.resume(ctx, claim, previous)
			continue
		}
		switch other, _ := store.Run(key); {
		case other != nil && other.Late && other.Survives && (other.Result == nil || time.Since(began) > survivorPatience):
			return nil, gather.Skipped(fmt.Sprintf("Nothing was run: run %s has outlived a restart of Paperclip, and will report here when it ends.", other.ID))
		case w.TaskID == "": // Runs without a task need not take turns.
			key = record.Key(w.req.Agent.ID, "run-"+w.req.RunID)
		}
		pause(ctx, claimPause)
	}
	return nil, notStarted(err)
}

func notStarted(err error) *shared.Result {
	if errors.Is(err, context.Canceled) {
		return new(shared.Refusal(shared.CodeCancelled, "Cancelled before the run started."))
	}
	result := shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The command was not started: %v.", err))
	result.ErrorFamily = "transient_upstream"
	return &result
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}
