package remote

import (
	"cmp"
	"crypto/rand"
	"os"
	"path"
	"slices"
	"time"
)

// copying writes a run's files into its working directory, and follows no link out of that. Other runs may be using the
// same directory, so each file is written under another name, and then takes its place in one step.
type copying struct {
	dir     string
	deleted []file
	root    *os.Root
	// pending is the file that is being written, under the name temporary.
	pending   file
	temporary string
	folders   []file
}

// add returns where the file's data goes, or nil for a folder or a link. The caller closes that before its next call.
func (c *copying) add(entry file) (data *os.File, err error) {
	if err := cmp.Or(c.begin(), c.place()); err != nil {
		return nil, err
	}
	if err := c.root.MkdirAll(path.Dir(entry.Name), 0o777); err != nil {
		return nil, err
	}
	if entry.Mode.IsDir() {
		c.folders = append(c.folders, entry)
		return nil, c.root.MkdirAll(entry.Name, entry.Mode.Perm()|0o700)
	}
	c.pending, c.temporary = entry, path.Join(path.Dir(entry.Name), ".paperclip-upload-"+rand.Text())
	if entry.Link != "" {
		return nil, c.root.Symlink(entry.Link, c.temporary)
	}
	if data, err = c.root.OpenFile(c.temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		err = data.Chmod(entry.Mode.Perm())
	}
	return data, err
}

// begin opens the directory, and removes what has been deleted at its source. That may make room for a file of another
// kind.
func (c *copying) begin() (err error) {
	if c.root != nil {
		return nil
	}
	if err := os.MkdirAll(c.dir, 0o777); err != nil {
		return err
	}
	if c.root, err = os.OpenRoot(c.dir); err != nil {
		return err
	}
	for _, old := range slices.Backward(c.deleted) { // A folder's files come before it.
		if c.isAsCopied(old) {
			_ = c.root.Remove(old.Name) // A folder stays while it has other files.
		}
	}
	return nil
}

// isAsCopied is false once someone there has changed the file. Some file systems keep only whole seconds.
func (c *copying) isAsCopied(old file) bool {
	info, err := c.root.Lstat(old.Name)
	if err != nil || info.Mode().Type() != old.Mode.Type() {
		return false
	}
	if info.Mode().IsRegular() {
		return info.Size() == old.Size && info.ModTime().Unix() == time.Unix(0, old.Time).Unix()
	}
	link, _ := c.root.Readlink(old.Name)
	return link == old.Link
}

// place gives the pending file its time and its name.
func (c *copying) place() error {
	if c.temporary == "" {
		return nil
	}
	if c.pending.Link == "" {
		if err := c.root.Chtimes(c.temporary, time.Time{}, time.Unix(0, c.pending.Time)); err != nil {
			return err
		}
	}
	if err := c.root.Rename(c.temporary, c.pending.Name); err != nil {
		return err
	}
	c.temporary = ""
	return nil
}

// finish comes after the last file. It may be called again.
func (c *copying) finish() error {
	if c.root == nil && len(c.deleted) == 0 {
		return nil
	}
	if err := cmp.Or(c.begin(), c.place()); err != nil {
		return err
	}
	for _, folder := range c.folders {
		if folder.Name == "." {
			continue
		}
		// The next run must be able to write it. One that was there before may be another user's.
		_ = c.root.Chmod(folder.Name, folder.Mode.Perm()|0o700)
		_ = c.root.Chtimes(folder.Name, time.Time{}, time.Unix(0, folder.Time))
	}
	c.folders = nil
	return nil
}

// close removes a file that did not arrive whole.
func (c *copying) close() {
	if c.root == nil {
		return
	}
	if c.temporary != "" {
		_ = c.root.Remove(c.temporary)
	}
	_ = c.root.Close()
}
