package record

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Claim is the sole right to run and deliver for a task. It ends with Release, or with the process.
type Claim struct {
	store Store
	key   string
	lock  *flock.Flock
}

// Release leaves a run that was not finished to whoever claims the task next.
func (c *Claim) Release() { _ = c.lock.Unlock() }

func (c *Claim) standingPath() string { return c.store.path("tasks", c.key+".json") }

// Standing returns the zero value for a task that has none.
func (c *Claim) Standing() (Standing, error) {
	standing, err := read[Standing](c.standingPath())
	return *cmp.Or(standing, &Standing{}), err
}

// Run returns what an earlier claim left unfinished, or nil.
func (c *Claim) Run() (*Run, error) { return c.store.Run(c.key) }

// Save stores the run, without its output.
func (c *Claim) Save(run *Run) error {
	stored := *run
	if run.Result != nil {
		result := *run.Result
		result.ResultJSON, result.SessionParams, result.ErrorMeta = nil, nil, nil
		if run.IsSubtask {
			result.ResultJSON = WithoutOutput(run.Result.ResultJSON)
		}
		stored.Result = &result
	}
	return write(c.store.path("deliveries", c.key, "run.json"), &stored)
}

// Finish stores the standing in place of the run.
func (c *Claim) Finish(standing Standing) error {
	if err := write(c.standingPath(), &standing); err != nil {
		return err
	}
	// The run goes first, so that none is left without its files.
	_ = os.Remove(c.store.path("deliveries", c.key, "run.json"))
	return os.RemoveAll(c.store.path("deliveries", c.key))
}

// FilePath is where the run's attachment of that index is.
func (c *Claim) FilePath(index int) string {
	return c.store.path("deliveries", c.key, strconv.Itoa(index))
}

// InputsDir is where a run's input files wait for its command.
func (c *Claim) InputsDir() string { return c.store.path("deliveries", c.key, "inputs") }

// Spool adds an attachment to a run that has been saved before.
func (c *Claim) Spool(run *Run, attachment shared.Attachment) error {
	file, err := os.OpenFile(c.FilePath(len(run.Files)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(attachment.Data)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	sum := sha256.Sum256(attachment.Data)
	run.Files = append(run.Files, File{attachment.Name, attachment.ContentType, int64(len(attachment.Data)), hex.EncodeToString(sum[:])})
	return nil
}

// SyncFiles comes after the run, so that the adapter does not wait for the disk with its attachments in memory.
func (c *Claim) SyncFiles(run *Run) (err error) {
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
func (c *Claim) Keep(run *Run, index int) (string, error) {
	path := c.store.path("kept", url.QueryEscape(run.ID), fmt.Sprintf("%d-%.100s", index+1, url.QueryEscape(run.Files[index].Name)))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	if err := os.Link(c.FilePath(index), path); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return path, nil
}
