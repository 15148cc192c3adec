package adapterdir

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const stateVersion, stateDirName = 1, "state"

// AgentState is what one agent keeps from task to task. Dir is runs/, which only its owner can enter.
//
//	state/AGENT.json   the state
//	state/AGENT.next   that of a run which is not delivered yet, and which takes the first's place by a rename
//	state/AGENT.lock   locked by whoever has the agent's turn
type AgentState struct{ Dir, ID string }

// StoredState is a state, and the run that left it.
type StoredState struct {
	Version int    `json:"v"`
	Data    []byte `json:"data"`
	Run     string `json:"run,omitempty"`
	Task    string `json:"task,omitempty"`
}

func (a AgentState) name(suffix string) string {
	return filepath.Join(stateDirName, url.QueryEscape(a.ID)+suffix)
}

func (a AgentState) read(suffix string) (*StoredState, error) {
	path := filepath.Join(a.Dir, a.name(suffix))
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var stored StoredState
	switch err := json.Unmarshal(data, &stored); {
	case stored.Version > stateVersion:
		return nil, fmt.Errorf("%s has format %d, of a later release; go back to that one", path, stored.Version)
	case err != nil || stored.Version == 0:
		return nil, fmt.Errorf("%s is damaged; put it right with adapter-host state set, or clear", path)
	}
	return &stored, nil
}

// Read never returns nil without an error.
func (a AgentState) Read() ([]byte, error) {
	stored, err := a.Stored()
	return stored.Data, err
}

// Stored is Read, with the run that left the state.
func (a AgentState) Stored() (StoredState, error) {
	stored, err := a.read(".json")
	if err != nil {
		return StoredState{}, err
	}
	if stored = cmp.Or(stored, &StoredState{}); stored.Data == nil {
		stored.Data = []byte{}
	}
	return *stored, nil
}

// Pending returns the state that waits for its run's delivery, or nil.
func (a AgentState) Pending() (*StoredState, error) { return a.read(".next") }

// TryTurn returns nil while another has the turn. It ends with release, or with the process.
func (a AgentState) TryTurn() (release func(), err error) {
	err = a.within(func(root *os.Root) error {
		if err := root.Mkdir(stateDirName, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		file, err := root.OpenFile(a.name(".lock"), os.O_CREATE|os.O_RDWR, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(file.Close(), giveToOwner(root, stateDirName, a.name(".lock")))
	})
	if err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(a.Dir, a.name(".lock")), flock.SetFlag(os.O_RDONLY))
	if locked, err := lock.TryLock(); !locked {
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

// Stage is for whoever has the turn. No other run may start until Settle.
func (a AgentState) Stage(next StoredState) error {
	next.Version = stateVersion
	if len(next.Data) > shared.MaxStateBytes {
		return errors.New("it is over the limit of 1 MiB")
	}
	data, _ := json.Marshal(next) // It holds only text and bytes.
	return a.within(func(root *os.Root) error {
		staged := a.name(".staged-" + rand.Text()[:8])
		defer func() { _ = root.Remove(staged) }()
		file, err := root.OpenFile(staged, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		if err = errors.Join(fill(file, bytes.NewReader(data), 0o600), giveToOwner(root, staged)); err != nil {
			return err
		}
		return renameState(root, staged, a.name(".next"))
	})
}

// Settle makes what that run has staged the state, or drops it. Doing it again does nothing.
func (a AgentState) Settle(run string, keeps bool) error {
	if next, err := a.Pending(); next == nil || next.Run != run {
		return err
	}
	return a.within(func(root *os.Root) error {
		if keeps {
			return renameState(root, a.name(".next"), a.name(".json"))
		}
		return root.Remove(a.name(".next"))
	})
}

// Set replaces the state, unless a run has it.
func (a AgentState) Set(data []byte) error {
	release, err := a.TryTurn()
	if err != nil {
		return err
	}
	if release != nil {
		defer release()
	}
	if next, _ := a.Pending(); release == nil || next != nil && next.Run != "" { // One that is damaged is replaced.
		return errors.New("a run of that agent is under way or undelivered; wait for it, or stop it")
	}
	if err := a.Stage(StoredState{Data: data}); err != nil {
		return err
	}
	return a.Settle("", true)
}

// within follows no link out of the directory, which root may be writing for another user.
func (a AgentState) within(work func(*os.Root) error) error {
	root, err := os.OpenRoot(a.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root)
}

func renameState(root *os.Root, from, to string) error {
	err := root.Rename(from, to)
	if dir, err := root.Open(stateDirName); err == nil {
		_, _ = dir.Sync(), dir.Close() // Not every system can sync a directory.
	}
	return err
}
