package attach

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
)

const (
	keptPrefix   = "paperclip-kept-"
	keptLifetime = 7 * 24 * time.Hour
)

// leaveOut says why a file is not attached, and saves one that would end with the run.
func (r *Reach) leaveOut(path string, why error) string {
	sentence := fmt.Sprintf("Not attaching %s: %v.", r.spell(path), fault.Cause(why))
	if kept := r.keep(path); kept != "" {
		sentence += fmt.Sprintf(" It is kept for a week as %s.", kept)
	}
	return sentence
}

// spell reverses locate.
func (r *Reach) spell(path string) string {
	if r.Sandbox != nil {
		return r.Sandbox.Spell(path)
	}
	return path
}

// keep moves a file or a folder out of the private directory, to one beside it. It returns the new path, or nothing.
func (r *Reach) keep(path string) string {
	private, _ := filepath.EvalSymlinks(r.Private)
	resolved, _ := filepath.EvalSymlinks(path)
	below, isPrivate := strings.CutPrefix(resolved, private+string(filepath.Separator))
	if info, err := os.Lstat(resolved); private == "" || !isPrivate || err != nil || !info.IsDir() && info.Size() == 0 {
		return ""
	}
	// Its name must be new to the command, which could otherwise have put a link there.
	dir, isMade := r.keptDir(filepath.Dir(private))
	kept := filepath.Join(dir, below)
	if !isMade || os.MkdirAll(filepath.Dir(kept), 0o700) != nil || os.Rename(resolved, kept) != nil {
		return ""
	}
	return kept
}

func (r *Reach) keptDir(parent string) (_ string, isMade bool) {
	if r.kept == "" {
		removeExpired(parent)
		r.kept, _ = os.MkdirTemp(parent, keptPrefix)
	}
	return r.kept, r.kept != ""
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
