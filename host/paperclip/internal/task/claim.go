package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	claimPollInterval = 25 * time.Millisecond
	// claimTimeout is how long a wake waits for the task's previous run to be delivered.
	claimTimeout = 5 * time.Minute
	// survivorTimeout is shorter, because a run that has outlived a restart can take long to deliver.
	survivorTimeout = 30 * time.Second
)

// fallback is the store of a host that cannot write to the adapters directory.
type fallback struct {
	ahead sync.Once
	mu    sync.Mutex
	dir   string
}

func (f *fallback) open() (dir string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dir == "" {
		f.dir, err = os.MkdirTemp("", "paperclip-tasks-")
	}
	return f.dir, err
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

// exposedRecords returns what a sandbox must hide, since records hold runs' real tokens. It can hide only what exists,
// so the first run makes the fallback, even if it needs none itself.
func (t *Runner) exposedRecords() []string {
	t.fallback.ahead.Do(func() {
		if _, err := t.Runs.PrivateDir(); err != nil {
			_, _ = t.fallback.open() // A run that needs it says what is wrong.
		}
	})
	return t.fallback.paths()
}

func (t *Runner) storeIn(dir string) store.Store {
	return store.Store{Dir: dir, WriteFile: t.WriteFile}
}

// claim waits until the task's previous run has been delivered. It returns a result if nothing is to run.
func (w *wake) claim(ctx context.Context) (claim *store.Claim, instead *shared.Result) {
	dir, err := w.Runs.PrivateDir()
	if err != nil {
		w.warn(fmt.Sprintf(
			"This task's pending work will be forgotten when Paperclip restarts, and a second copy of this run could start: %v.",
			err))
		if dir, err = w.fallback.open(); err != nil {
			return nil, notStarted(err)
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, claimTimeout,
		errors.New("an earlier run of this task has not been delivered yet"))
	defer cancel()
	records, key, began := w.storeIn(dir), store.Key(w.req.Agent.ID, w.TaskID), time.Now()
	var withdraw func()
	defer func() {
		if withdraw != nil {
			withdraw()
		}
	}()
	attempt := func() bool {
		// Paperclip refuses a late delivery while this wake has the task.
		other, _ := records.Run(key)
		if other != nil && other.Phase != store.AwaitingToken && withdraw == nil && w.TaskID != "" {
			withdraw = records.LendToken(key, store.LentToken{RunID: w.req.RunID, Token: w.req.AuthToken})
		}
		if claim, err = w.tryClaim(ctx, records, key); claim != nil || err != nil {
			return true
		}
		if other != nil && other.Late && other.Survives && (other.Result == nil || time.Since(began) > survivorTimeout) {
			instead = rules.Skipped(
				fmt.Sprintf("Nothing was run: run %s has outlived a restart of Paperclip, and will report here when it ends.",
					other.ID),
			)
		} else if w.TaskID == "" { // Runs without a task need not take turns.
			key = store.Key(w.req.Agent.ID, "run-"+w.req.RunID)
		}
		return instead != nil
	}
	if !attempt() {
		poll(ctx, claimPollInterval, attempt)
	}
	if claim == nil && instead == nil {
		instead = notStarted(cmp.Or(err, context.Cause(ctx)))
	}
	return claim, instead
}

// tryClaim returns nil while another run has the task. It first finishes a run that a dead host has left.
func (w *wake) tryClaim(ctx context.Context, records store.Store, key string) (*store.Claim, error) {
	claim, err := records.TryClaim(key)
	if claim == nil {
		return nil, err
	}
	previous, err := claim.Run()
	if previous == nil && err == nil || previous != nil && previous.Phase == store.AwaitingToken {
		return claim, nil
	}
	w.resume(ctx, claim)
	return nil, err
}

func notStarted(err error) *shared.Result {
	if errors.Is(err, context.Canceled) {
		return new(shared.Refusal(shared.CodeCancelled, "Cancelled before the run started."))
	}
	result := shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The command was not started: %v.", err))
	result.ErrorFamily = "transient_upstream"
	return &result
}
