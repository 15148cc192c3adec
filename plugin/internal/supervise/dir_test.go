package supervise

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

func TestLongCopyShowsThatItGoesOnAndCanBeGivenUp(t *testing.T) {
	input := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(input, make([]byte, 20<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	dir, calls := spec.Dir{Path: filepath.Join(t.TempDir(), "run"), Copies: []spec.Copy{{Name: "input", From: input}}}, 0
	_, err := privateDir{dir}.Create(func() error {
		calls++
		if calls == 4 {
			return context.Canceled
		}
		return nil
	})
	if info, _ := os.Stat(filepath.Join(dir.Path, "input")); !errors.Is(err, context.Canceled) || info.Size() != 12<<20 {
		t.Errorf("the copy ended with %v, as %v", err, info)
	}
}
