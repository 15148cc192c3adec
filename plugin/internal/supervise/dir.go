package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Create makes the directory, and opens the command's standard input. While it copies inputs, which can take minutes,
// it calls goOn again and again, and gives up with any error from that.
func (d privateDir) Create(goOn func() error) (stdin *os.File, err error) {
	if err = d.makeTop(); err == nil {
		if denied := d.Owner.Do(func() { stdin, err = d.populate() }); denied != nil {
			return nil, denied
		}
	}
	if err == nil {
		if err = d.copyAll(goOn); err != nil {
			_ = stdin.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("creating the run's private files: %w", err)
	}
	return stdin, nil
}

func (d privateDir) populate() (stdin *os.File, err error) {
	for _, name := range d.Dirs {
		if err := os.Mkdir(filepath.Join(d.Path, name), 0o700); err != nil {
			return nil, err
		}
	}
	for _, link := range d.Links {
		if err := os.Symlink(link.Target, filepath.Join(d.Path, link.Path)); err != nil {
			return nil, err
		}
	}
	input := os.DevNull
	for _, file := range d.Files {
		path := filepath.Join(d.Path, file.Name)
		if err := createFile(path, file.Parts); err != nil {
			return nil, err
		}
		if file.IsExecutable {
			if err := os.Chmod(path, 0o700); err != nil {
				return nil, err
			}
		}
		if file.Name == spec.StdinName {
			input = path
		}
	}
	return os.Open(input)
}

func createFile(path string, parts [][]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if _, err = file.Write(part); err != nil {
			break
		}
	}
	return errors.Join(err, file.Close())
}

// makeTop creates the directory and its parent, which the end of another run can remove at any moment.
func (d privateDir) makeTop() (err error) {
	const attempts = 100
	for range attempts {
		if err = d.makeParent(); err != nil {
			return err
		}
		if denied := d.Owner.Do(func() { err = os.Mkdir(d.Path, 0o700) }); denied != nil {
			return denied
		}
		if !errors.Is(err, fs.ErrNotExist) && (d.Owner == nil || !errors.Is(err, fs.ErrPermission)) {
			break
		}
	}
	return err
}

func (d privateDir) makeParent() error {
	path := filepath.Dir(d.Path)
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrExist) {
		err = paths.CheckOwn(path)
	} else if err != nil {
		return err
	}
	if err == nil && d.Owner != nil { // That user creates the run's directory in it.
		err = os.Chmod(path, fs.ModeSticky|0o777)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// removeParent does nothing while another run has its directory.
func (d privateDir) removeParent() { _ = syscall.Rmdir(filepath.Dir(d.Path)) }

func (d privateDir) copyAll(goOn func() error) error {
	for _, c := range d.Copies {
		if err := d.copy(c, goOn); err != nil {
			return err
		}
	}
	return nil
}

func (d privateDir) copy(c spec.Copy, goOn func() error) error {
	from, err := os.OpenFile(c.From, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	if info, err := from.Stat(); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, fmt.Errorf("the input %s is not a regular file", c.From))
	}
	var to *os.File
	denied := d.Owner.Do(
		func() { to, err = os.OpenFile(filepath.Join(d.Path, c.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) })
	if err = cmp.Or(denied, err); err != nil {
		return err
	}
	const pieceBytes = 4 << 20
	for err == nil {
		if err = goOn(); err == nil {
			_, err = io.CopyN(to, from, pieceBytes)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, to.Close())
}

// removalWait is how long a verdict waits for the directory to go.
const removalWait = 100 * time.Millisecond

// RemoveSoon removes the directory, but waits only briefly for that. If it takes longer, pending gets the error later.
func (d privateDir) RemoveSoon() (pending <-chan error, err error) {
	done := make(chan error, 1)
	go func() { done <- d.Remove() }()
	timer := time.NewTimer(removalWait)
	defer timer.Stop()
	select {
	case err := <-done:
		return nil, err
	case <-timer.C:
		return done, nil
	}
}

// RemoveIfUnused removes a directory in which the command left nothing of its own, and reports whether it did.
func (d privateDir) RemoveIfUnused() (removed bool) {
	_ = d.Owner.Do(func() { removed = d.removeKnownEntries() })
	if removed {
		d.removeParent()
	}
	return removed
}

// Remove removes the directory, whatever is in it.
func (d privateDir) Remove() (err error) {
	denied := d.Owner.Do(func() { err = paths.RemoveTree(d.Path) })
	d.removeParent()
	return cmp.Or(denied, err)
}

// privateDir is the directory that exists for one run only. Its methods act with the permissions of the run's user, and
// trust nothing that the command could have changed.
type privateDir struct{ spec.Dir }
