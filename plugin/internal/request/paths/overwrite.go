package paths

import (
	"errors"
	"io"
	"os"
)

// Overwrite gives an existing file new content, in place.
func Overwrite(target string, from io.Reader) error {
	to, err := os.OpenFile(target, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	size, err := io.Copy(to, from)
	if err == nil {
		err = to.Truncate(size)
	}
	return errors.Join(err, to.Close())
}
