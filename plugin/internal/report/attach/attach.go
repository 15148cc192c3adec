// Package attach reads the files that a run hands to its task. It reads none that the command itself could not.
package attach

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxFiles = 20

// Reach is what a command could read, and what its paths start from.
type Reach struct {
	paths.Anchors
	User *identity.User
	// Sandbox is nil when there is none.
	Sandbox *sandbox.Spec
}

func (r Reach) covers(resolved string) bool {
	return r.Sandbox == nil || r.Sandbox.CanRead(resolved)
}

// locate returns where the machine has a path as the command spells it.
func (r Reach) locate(path string) string {
	path = r.Absolute(path)
	if r.Sandbox != nil && r.Sandbox.Temp != "" && paths.Within(path, "/tmp") && !r.Sandbox.Grants(path) {
		return r.Sandbox.Temp + strings.TrimPrefix(path, "/tmp")
	}
	return path
}

// Each passes on the files that the paths and globs name, one at a time, and says why it leaves any out.
func Each(patterns []string, reach Reach, take func(shared.Attachment) error, warn func(string)) {
	var seen []string
	budget := maxEntriesSearched
	for _, pattern := range patterns {
		var matches []string
		var err error
		_ = reach.User.Do(func() { matches, err = reach.expand(pattern, &budget) }) // The run has shown that this works.
		if err != nil {
			warn(fmt.Sprintf("Not attaching %s: %v.", pattern, err))
		}
		for _, path := range matches {
			if slices.Contains(seen, path) {
				continue
			}
			if seen = append(seen, path); len(seen) > maxFiles {
				warn(fmt.Sprintf("Not attaching %s or any further file: a run may attach %d. Put them in an archive.", path, maxFiles))
				return
			}
			var data []byte
			if _ = reach.User.Do(func() { data, err = reach.read(path) }); err == nil {
				err = take(shared.Attachment{Name: filepath.Base(path), ContentType: contentType(path, data), Data: data})
			}
			if err != nil {
				warn(fmt.Sprintf("Not attaching %s: %v.", path, fault.Cause(err)))
			}
		}
	}
}

var (
	errOutside  = errors.New("it is outside the sandbox")
	errTooLarge = errors.New("it is over the limit of 10 MiB")
)

func (r Reach) read(path string) ([]byte, error) {
	resolved, err := filepath.EvalSymlinks(path)
	switch {
	case err == nil && !r.covers(resolved):
		return nil, errOutside
	case err != nil:
		return nil, err
	}
	// Opening a device can have an effect of its own.
	if err := checkKind(os.Lstat(resolved)); err != nil {
		return nil, err
	}
	file, err := open(resolved, r.Sandbox != nil)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := checkKind(file.Stat()); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, shared.MaxAttachmentBytes+1))
	if len(data) > shared.MaxAttachmentBytes {
		return nil, errTooLarge
	}
	return data, err
}

func checkKind(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() == 0: // So are the files of /proc, which would describe the plugin and not the command.
		return errors.New("it is empty")
	case info.Size() > shared.MaxAttachmentBytes:
		return errTooLarge
	default:
		return nil
	}
}
