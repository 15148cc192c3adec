package record

import (
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/cause"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
)

// plain returns the end of a stream as text. Removing control sequences can join the halves of a secret.
func (r *Record) plain(stream *capture) string {
	text, _ := stream.text(stream.limit)
	if cleaned := plaintext.Of(text); cleaned != text {
		text = r.masker.Text(cleaned)
	}
	return strings.TrimSpace(text)
}

// fallbackSummary is for a run that reported no summary: its error message, if any, and then the end of its stdout.
func fallbackSummary(errorMessage, stdout string) string {
	if errorMessage != "" {
		errorMessage += "\n\n"
	}
	stdout = stdout[max(0, len(stdout)-(maxSummaryBytes-len(errorMessage))):]
	return strings.TrimSpace(errorMessage + strings.ToValidUTF8(stdout, ""))
}

// clues returns the end of stderr, and the line that names the cause of a failure. A crash counts on stdout too, where
// a script may have sent its stderr.
func (r *Record) clues() (stderr, line string) {
	stderr = r.plain(&r.stderr)
	line, _ = cause.Find(stderr)
	if line == "" {
		if crash, crashed := cause.Find(r.plain(&r.stdout)); crashed {
			line = crash
		}
	}
	return stderr[max(0, len(stderr)-stderrClueBytes):], head(line, maxCauseBytes)
}
