package rundir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// Copy is a file of the host's, which need not fit in memory. It alone is opened with the plugin's permissions.
type Copy struct{ Name, From string }

func (d Dir) copyAll(goOn func() error) error {
	for _, c := range d.Copies {
		if err := d.copy(c, goOn); err != nil {
			return err
		}
	}
	return nil
}

func (d Dir) copy(c Copy, goOn func() error) error {
	from, err := os.OpenFile(c.From, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	if info, err := from.Stat(); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, fmt.Errorf("the input %s is not a regular file", c.From))
	}
	var to *os.File
	denied := d.Owner.Do(func() { to, err = openFile(filepath.Join(d.Path, c.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL) })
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
