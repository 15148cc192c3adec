package record

import (
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxProgressBytes = 512

// progress takes a line as the command wrote it. One without its line break may end in the first half of a secret.
func (r *Record) progress(line string) {
	masked := string(r.masker.Stream().Next([]byte(line)))
	if text := strings.TrimSpace(r.masker.Text(plaintext.Of(masked))); text != "" {
		r.send(shared.Event{Progress: head(strings.ToValidUTF8(text, "\uFFFD"), maxProgressBytes)})
	}
}
