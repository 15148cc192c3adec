package report

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// This file keeps the files that cannot be attached and would end with the run.

const (
	keptPrefix   = "paperclip-kept-"
	keptLifetime = 7 * 24 * time.Hour

	// maxReturnedBytes bounds what a run on a target sends back to be kept.
	maxReturnedBytes = 1 << 30
	// keptPiece is the content type of an attachment that is only the next piece of such a file.
	keptPiece = "application/x-paperclip-kept"
)

var errTooMuchToReturn = errors.New("at most 1 GiB comes back from a target")

// leaveOut says why a file is not attached, and saves one that would end with the run.
func (r *Reach) leaveOut(path string, why error) string {
	r.noteMissing(path, why)
	sentence := fmt.Sprintf("Not attaching %s: %v.", r.spell(path), fault.Cause(why))
	keep := r.keep
	if r.returning != nil {
		keep = r.sendBack
	}
	if kept := keep(path); kept != "" {
		sentence += fmt.Sprintf(" It is kept for a week as %s.", kept)
	}
	return sentence
}

// keep moves a file or a folder out of the private directory, to one beside it. It returns the new path, or nothing.
func (r *Reach) keep(path string) string {
	private, _ := filepath.EvalSymlinks(r.Private)
	resolved, _ := filepath.EvalSymlinks(path)
	below, isPrivate := strings.CutPrefix(resolved, private+string(filepath.Separator))
	if info, err := os.Lstat(resolved); private == "" || !isPrivate || err != nil || !info.IsDir() && info.Size() == 0 {
		return ""
	}
	if r.kept == "" { // Its name must be new to the command, which could otherwise have put a link there.
		removeExpired(filepath.Dir(private))
		r.kept, _ = os.MkdirTemp(filepath.Dir(private), keptPrefix)
	}
	kept := filepath.Join(r.kept, below)
	if r.kept == "" || os.MkdirAll(filepath.Dir(kept), 0o700) != nil || os.Rename(resolved, kept) != nil {
		return ""
	}
	return kept
}

func removeExpired(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), keptPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keptLifetime {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
}

// returning sends a target's left-out files to the machine that the run came from, which keeps them in dir.
type returning struct {
	dir       string
	send      func(shared.Event)
	sentBytes int64
	// lost fails the run.
	lost *fault.Fault
}

// ReturnKeptFiles is for a run on a target. It takes what ExpectKeptFiles returned on the other machine.
func (r *Recorder) ReturnKeptFiles(dir string) {
	r.files.returning = &returning{dir: dir, send: r.send}
}

func (t *returning) lose(name string, why error) {
	if t != nil && t.lost == nil {
		t.lost = fault.New(shared.CodeLimitExceeded, "%s can neither be attached nor brought back from the target: %v.",
			name, fault.Cause(why)).Remedy("Have the command store it there or upload it, and leave it out of the attachments.")
	}
}

// sendBack returns the file's path on the other machine, or nothing.
func (r *Reach) sendBack(path string) string {
	t := r.returning
	file, err := r.open(path, maxReturnedBytes-t.sentBytes)
	if info, statErr := os.Lstat(path); statErr == nil && info.IsDir() {
		t.lose(r.spell(path), errTooWide)
	} else if errors.Is(err, errTooLarge) {
		t.lose(r.spell(path), errTooMuchToReturn)
	}
	if err != nil {
		return ""
	}
	defer file.Close()
	name := strings.TrimPrefix(path, "/")
	if below, isPrivate := strings.CutPrefix(path, r.Private+"/"); isPrivate {
		name = below
	} else if below, isInCwd := strings.CutPrefix(path, r.Base+"/"); isInCwd {
		name = "cwd/" + below
	}
	for piece := make([]byte, 1<<20); err == nil; {
		var n int
		n, err = io.ReadFull(file, piece)
		if t.sentBytes += int64(n); t.sentBytes > maxReturnedBytes {
			err = errTooMuchToReturn
		} else if n > 0 {
			t.send(shared.Event{Attachment: &shared.Attachment{Name: name, ContentType: keptPiece, Data: piece[:n]}})
		}
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		t.lose(r.spell(path), err)
		return ""
	}
	return t.dir + "/" + name
}

// receiving stores what a target sends back.
type receiving struct {
	dir   string
	bytes int
	err   error
}

// ExpectKeptFiles is for a run that goes to a target. It returns where the files that come back will be kept.
func (r *Recorder) ExpectKeptFiles() (dir string) {
	r.files.receiving = &receiving{dir: filepath.Join(paths.RunsDir(), keptPrefix+rand.Text()[:16])}
	return r.files.receiving.dir
}

func (k *receiving) add(piece *shared.Attachment) {
	if k.err != nil {
		return
	}
	if k.bytes == 0 {
		removeExpired(filepath.Dir(k.dir))
	}
	if k.bytes += len(piece.Data); k.bytes > maxReturnedBytes || !filepath.IsLocal(piece.Name) {
		k.err = errors.New("it sent what it may not")
		return
	}
	path := filepath.Join(k.dir, piece.Name)
	if k.err = os.MkdirAll(filepath.Dir(path), 0o700); k.err == nil {
		k.err = paths.CheckOwn(filepath.Dir(k.dir))
	}
	if k.err != nil {
		return
	}
	var file *os.File
	if file, k.err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); k.err == nil {
		_, err := file.Write(piece.Data)
		k.err = errors.Join(err, file.Close())
	}
}

// fail keeps a run from succeeding if one of its files is lost.
func (k *receiving) fail(result *shared.Result) {
	if k == nil || k.err == nil || result.ErrorCode != "" {
		return
	}
	result.ErrorCode, result.State = shared.CodeLimitExceeded, nil
	result.ErrorMessage = fmt.Sprintf(
		"A file that cannot be attached came back from the target, but cannot be kept in %s: %v.", k.dir, fault.Cause(k.err))
}
