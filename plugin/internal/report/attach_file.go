package report

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	errEmpty    = errors.New("it is empty")
	errOutside  = errors.New("it is outside the sandbox")
	errTooLarge = errors.New("it is over the limit of 10 MiB")
	errChanged  = errors.New("it changed after the run had ended")
)

// attachment is one to attach.
type attachment struct {
	Name, Path string
	content    *os.File
	isCopy     bool
}

func (r *Reach) open(path string, maxBytes int64) (*os.File, error) {
	resolved, err := filepath.EvalSymlinks(path)
	switch {
	case err == nil && !r.covers(resolved):
		return nil, errOutside
	case err != nil:
		return nil, err
	}
	// Opening a device can have an effect of its own.
	if _, err := sizeOf(func() (fs.FileInfo, error) { return os.Lstat(resolved) }, maxBytes); err != nil {
		return nil, err
	}
	file, err := open(resolved, r.Sandbox != nil)
	if err != nil {
		return nil, err
	}
	if _, err := sizeOf(file.Stat, maxBytes); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// sizeOf returns the size of a regular file that is neither empty nor too large.
func sizeOf(stat func() (fs.FileInfo, error), maxBytes int64) (int64, error) {
	switch info, err := stat(); {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, errors.New("it is not a regular file")
	case info.Size() == 0: // So are the files of /proc, which would describe the plugin and not the command.
		return 0, errEmpty
	case info.Size() > maxBytes:
		return 0, errTooLarge
	default:
		return info.Size(), nil
	}
}

// Freeze copies the files aside, where the next run cannot change them. It leaves out those that have changed since the
// time, unless that is zero.
func (s *Selection) Freeze(since time.Time) {
	var frozen []attachment
	for _, file := range s.Files {
		if err := file.freeze(since); err != nil {
			s.reach.noteMissing(file.Path, err)
			s.LeftOut = append(s.LeftOut, fmt.Sprintf("Not attaching %s: %v.", file.Path, err))
			file.close()
		} else {
			frozen = append(frozen, file)
		}
	}
	s.Files = frozen
}

func (f *attachment) freeze(since time.Time) error {
	copied, err := os.CreateTemp("", "paperclip-attachment-")
	if err != nil {
		return err
	}
	original := f.content
	defer original.Close()
	f.content, f.isCopy = copied, os.Remove(copied.Name()) != nil // Windows removes no open file.
	if _, err := io.Copy(copied, io.LimitReader(original, shared.MaxAttachmentBytes+1)); err != nil {
		return err
	}
	if info, err := original.Stat(); err != nil || !since.IsZero() && changeTime(info).After(since) {
		return errChanged
	}
	return nil
}

func (f *attachment) close() {
	_ = f.content.Close()
	if f.isCopy {
		_ = os.Remove(f.content.Name())
	}
}

// Close releases the files.
func (s *Selection) Close() {
	for _, file := range s.Files {
		file.close()
	}
}

// inMemory bounds the files that all runs together have in memory. A consumer that is stuck holds its place for
// longestTurn.
var inMemory = make(chan struct{}, 2)

const longestTurn = time.Second

// Send passes a file on, and returns a sentence if it is left out.
func (f attachment) Send(reach *Reach, take func(shared.Attachment) error) (leftOut string) {
	inMemory <- struct{}{}
	release := sync.OnceFunc(func() { <-inMemory })
	defer release()
	defer time.AfterFunc(longestTurn, release).Stop()
	data, err := f.read()
	if err == nil {
		err = take(shared.Attachment{Name: f.Name, ContentType: contentType(f.Path, data), Data: data})
	}
	if err != nil {
		_ = reach.User.Do(func() { leftOut = reach.leaveOut(f.Path, err) })
	}
	return leftOut
}

func (f attachment) read() ([]byte, error) {
	size, err := sizeOf(f.content.Stat, shared.MaxAttachmentBytes)
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = f.content.ReadAt(data, 0)
	return data, err
}

// reportTypes are those of data jobs that a machine's own table may lack.
var reportTypes = map[string]string{
	".csv": "text/csv",
	".md":  "text/markdown",
	".log": "text/plain",
	".txt": "text/plain",
}

func contentType(path string, data []byte) string {
	extension := strings.ToLower(filepath.Ext(path))
	kind, _, _ := strings.Cut(
		cmp.Or(reportTypes[extension], mime.TypeByExtension(extension), http.DetectContentType(data)), ";")
	return kind
}

// spell reverses locate.
func (r *Reach) spell(path string) string {
	if r.Sandbox != nil {
		return r.Sandbox.Spell(path)
	}
	return path
}
