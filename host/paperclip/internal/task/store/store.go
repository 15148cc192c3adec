// Package store keeps what Paperclip cannot tell: the work that is pending on each task, and each run until it is
// delivered.
//
//	tasks/KEY.json            a TaskState
//	tasks/KEY.lock            locked by whoever runs or delivers for the task
//	deliveries/KEY/run.json   a RunRecord, with its attachments beside it
//	outcomes/TASK.json        a SubtaskResult
//	sets/RUN.json             a Set
//	watches/KEY.json          a Watch
//	turns/AGENT.json          a Turn
//	kept/RUN/                 attachments that Paperclip did not take
//
// KEY is the ids of the agent and the task. Each JSON file has a version, is replaced in one step, and is synced.
package store

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const formatVersion = 1

const (
	day = 24 * time.Hour
	// A task without a state is judged by its history, which tells all about one with no pending work.
	settledLifetime, pendingLifetime = 30 * day, 365 * day
	keptLifetime                     = 7 * day
)

// Store is a directory that only its owner can enter.
type Store struct {
	Dir string
	// WriteFile replaces a file in one step. It is nil for the real disk.
	WriteFile func(path string, content io.Reader, mode fs.FileMode) error
}

func (s Store) path(names ...string) string { return filepath.Join(s.Dir, filepath.Join(names...)) }

// Key names an agent's task.
func Key(agentID, taskID string) string {
	return url.QueryEscape(agentID) + "_" + url.QueryEscape(taskID)
}

// TryClaim returns nil while another run has the task.
func (s Store) TryClaim(key string) (*Claim, error) {
	if err := os.MkdirAll(s.path("tasks"), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(s.path("tasks", key+".lock"))
	if locked, err := lock.TryLock(); !locked {
		return nil, err
	}
	// Prune may have removed the file between its opening and the lock, and another claim would then lock a new one.
	locked, lockedErr := lock.Stat()
	if now, err := os.Stat(lock.Path()); cmp.Or(lockedErr, err) != nil || !os.SameFile(locked, now) {
		return nil, errors.Join(lockedErr, lock.Unlock())
	}
	return &Claim{Store: s, key: key, lock: lock}, nil
}

// Run returns the task's run that is under way or undelivered, or nil.
func (s Store) Run(key string) (*RunRecord, error) {
	run, err := read[RunRecord](s.path("deliveries", key, "run.json"))
	if run == nil {
		return nil, err
	}
	state, _ := read[TaskState](s.path("tasks", key+".json")) // Whoever claims the task says what is wrong.
	switch {
	case state != nil && state.Delivered == run.ID && run.ID != "":
		run.Phase = Delivered
	case run.Phase != "": // Release 0.3.0 stored none.
	case run.Result == nil:
		run.Phase = Running
	default:
		run.Phase = Delivering
	}
	return run, nil
}

// Undelivered lists the keys of the tasks that have such a run.
func (s Store) Undelivered() (keys []string) {
	entries, _ := os.ReadDir(s.path("deliveries")) // There may have been none yet.
	for _, entry := range entries {
		keys = append(keys, entry.Name())
	}
	return keys
}

// Prune removes what is too old to matter. It looks once a day.
func (s Store) Prune() {
	age := func(path string) time.Duration {
		info, err := os.Stat(path)
		if err != nil {
			return pendingLifetime
		}
		return time.Since(info.ModTime())
	}
	if stamp := s.path("tasks", "pruned"); age(stamp) < day || os.WriteFile(stamp, nil, 0o600) != nil {
		return
	}
	for dir, lifetime := range map[string]time.Duration{"kept": keptLifetime, "sets": settledLifetime, "outcomes": settledLifetime} {
		entries, _ := os.ReadDir(s.path(dir))
		for _, entry := range entries {
			if path := s.path(dir, entry.Name()); age(path) > lifetime {
				_ = os.RemoveAll(path)
			}
		}
	}
	tasks, _ := os.ReadDir(s.path("tasks"))
	for _, entry := range tasks {
		key, isLock := strings.CutSuffix(entry.Name(), ".lock")
		idle := min(age(s.path("tasks", key+".json")), age(s.path("tasks", entry.Name())))
		if !isLock || idle < settledLifetime {
			continue
		}
		if claim, _ := s.TryClaim(key); claim != nil {
			state, err := claim.TaskState()
			if err == nil &&
				(idle > pendingLifetime || !state.LastRun.IsFailure() && state.LastRun != Waiting && state.LastRun != Queued) {
				claim.EndWatch()
				_, _ = os.Remove(claim.statePath()), os.Remove(claim.lock.Path())
			}
			claim.Release()
		}
	}
}

// document is a JSON file of the store.
type document[T any] struct {
	Version int `json:"v"`
	Value   *T  `json:"value"`
}

var errDamaged = errors.New("is damaged")

func read[T any](path string) (*T, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var stored document[T]
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	switch {
	case stored.Version > formatVersion:
		return nil, fmt.Errorf("%s has format %d, of a later release; go back to that one", path, stored.Version)
	case errors.As(err, new(*fs.PathError)):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%s %w (%w); remove it", path, errDamaged, err)
	default:
		return stored.Value, nil
	}
}

func write[T any](s Store, path string, value *T) error {
	data, err := json.Marshal(document[T]{formatVersion, value})
	if err != nil {
		return err
	}
	if s.WriteFile == nil {
		s.WriteFile = adapterdir.WriteFile
	}
	return s.WriteFile(path, bytes.NewReader(data), 0o600)
}

// Claim is the sole right to run and deliver for a task. It ends with Release, or with the process.
type Claim struct {
	Store
	key  string
	lock *flock.Flock
}

// Release leaves a run that was not finished to whoever claims the task next.
func (c *Claim) Release() { _ = c.lock.Unlock() }

func (c *Claim) statePath() string { return c.path("tasks", c.key+".json") }

// TaskState returns the zero value for a task that has none, or a damaged one. Paperclip then tells how it stands.
func (c *Claim) TaskState() (TaskState, error) {
	state, err := read[TaskState](c.statePath())
	if errors.Is(err, errDamaged) {
		err = nil
	}
	return *cmp.Or(state, &TaskState{}), err
}

// Run returns what an earlier claim left unfinished, or nil.
func (c *Claim) Run() (*RunRecord, error) { return c.Store.Run(c.key) }

// Save stores the run, without its output.
func (c *Claim) Save(run *RunRecord) error {
	stored := *run
	if run.Result != nil {
		result := *run.Result
		result.ResultJSON, result.SessionParams, result.ErrorMeta = nil, nil, nil
		if run.IsSubtask {
			result.ResultJSON = WithoutOutput(run.Result.ResultJSON)
		}
		stored.Result = &result
	}
	return write(c.Store, c.path("deliveries", c.key, "run.json"), &stored)
}

// Finish stores the task's new state, and with it that the run is delivered. If that fails, it removes the run all the
// same, so that no other host takes it for one that was interrupted.
func (c *Claim) Finish(state TaskState, runID string) error {
	state.Delivered = runID
	err := write(c.Store, c.statePath(), &state)
	c.RemoveRun()
	return err
}

// RemoveRun removes the run first and then its files, so that no run is left without them. What it fails to remove, the
// next claim does.
func (c *Claim) RemoveRun() {
	_, _ = os.Remove(c.path("deliveries", c.key, "run.json")), os.RemoveAll(c.path("deliveries", c.key))
}

// LentToken is that of a run which has the task in Paperclip, and waits for an earlier run's late delivery.
type LentToken struct {
	RunID string `json:"runId"`
	Token string `json:"token"`
}

// LendToken leaves a token for whoever has the claim, until withdraw is called.
func (s Store) LendToken(key string, token LentToken) (withdraw func()) {
	path := s.path("deliveries", key, "lent.json")
	_ = write(s, path, &token) // Without it, the delivery waits until that run has ended.
	return func() { _, _ = os.Remove(path), os.Remove(filepath.Dir(path)) }
}

// LentToken returns nil if no run has left one.
func (c *Claim) LentToken() (*LentToken, error) {
	return read[LentToken](c.path("deliveries", c.key, "lent.json"))
}

// FilePath is where the run's attachment of that index is.
func (c *Claim) FilePath(index int) string {
	return c.path("deliveries", c.key, strconv.Itoa(index))
}

// InputsDir is where a run's input files wait for its command.
func (c *Claim) InputsDir() string { return c.path("deliveries", c.key, "inputs") }

// Spool adds an attachment to a run that has been saved before.
func (c *Claim) Spool(run *RunRecord, attachment shared.Attachment) error {
	file, err := os.OpenFile(c.FilePath(len(run.Files)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(attachment.Data)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	sum := sha256.Sum256(attachment.Data)
	run.Files = append(run.Files,
		File{attachment.Name, attachment.ContentType, int64(len(attachment.Data)), hex.EncodeToString(sum[:])})
	return nil
}

// SyncFiles comes after the run, so that the adapter does not wait for the disk with its attachments in memory.
func (c *Claim) SyncFiles(run *RunRecord) (err error) {
	for index := range run.Files {
		file, openErr := os.OpenFile(c.FilePath(index), os.O_WRONLY, 0)
		err = errors.Join(err, openErr)
		if openErr == nil {
			err = errors.Join(err, file.Sync(), file.Close())
		}
	}
	return err
}

// Keep makes an attachment outlast the run by a week, and returns where it is.
func (c *Claim) Keep(run *RunRecord, index int) (string, error) {
	path := c.path("kept", url.QueryEscape(run.ID),
		fmt.Sprintf("%d-%.100s", index+1, url.QueryEscape(run.Files[index].Name)))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	if err := os.Link(c.FilePath(index), path); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return path, nil
}
