package rundir

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// NewPath names a run's directory.
func NewPath() string { return filepath.Join(Parent(), "paperclip-run-"+rand.Text()[:16]) }

// Parent holds the directories of all runs, so that a sandbox can hide them. It is there while any is.
func Parent() string {
	temp, _ := filepath.Abs(os.TempDir())
	parent := filepath.Join(temp, parentName())
	if err := checkOwn(parent); err != nil && !errors.Is(err, fs.ErrNotExist) { // Another user has taken the name.
		parent += spareSuffix()
	}
	return parent
}

var spareSuffix = sync.OnceValue(func() string { return "-" + rand.Text()[:8] })

// parentName tells apart users who have the same id in different user namespaces.
var parentName = sync.OnceValue(func() string {
	name := fmt.Sprint("paperclip-runs-", max(os.Geteuid(), 0))
	const allIDs = "4294967295"
	if ids, err := os.ReadFile("/proc/self/uid_map"); err == nil && !bytes.Contains(ids, []byte(allIDs)) {
		name += fmt.Sprintf("-%x", crc32.ChecksumIEEE(ids))
	}
	return name
})

// makeTop creates the directory and its parent, which the end of another run can remove at any moment.
func (d Dir) makeTop() (err error) {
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

func (d Dir) makeParent() error {
	path := filepath.Dir(d.Path)
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrExist) {
		err = checkOwn(path)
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
func (d Dir) removeParent() { _ = syscall.Rmdir(filepath.Dir(d.Path)) }
