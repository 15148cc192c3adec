package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/store"
)

const formatVersion = 1

const (
	day = 24 * time.Hour
	// A task without a standing is judged by its history, which tells all about one that is owed nothing.
	settledLifetime, owedLifetime = 30 * day, 365 * day
	keptLifetime                  = 7 * day
)

// Store is a directory that only its owner can enter.
type Store string

func (s Store) path(names ...string) string { return filepath.Join(string(s), filepath.Join(names...)) }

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
	return &Claim{store: s, key: key, lock: lock}, nil
}

// Run returns the task's run that is under way or undelivered, or nil.
func (s Store) Run(key string) (*Run, error) {
	return read[Run](s.path("deliveries", key, "run.json"))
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
			return owedLifetime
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
			standing, err := claim.Standing()
			if err == nil && (idle > owedLifetime || !standing.State.IsFailure() && standing.State != Waiting) {
				_, _ = os.Remove(claim.standingPath()), os.Remove(claim.lock.Path())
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
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read (%w); remove it", path, err)
	default:
		return stored.Value, nil
	}
}

func write[T any](path string, value *T) error {
	data, err := json.Marshal(document[T]{formatVersion, value})
	if err != nil {
		return err
	}
	return store.WriteFile(path, bytes.NewReader(data), 0o600)
}
