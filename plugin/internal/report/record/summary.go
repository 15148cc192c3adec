package record

import (
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/cause"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// plain returns the end of a stream as text. Removing control sequences can join the halves of a secret.
func (r *Record) plain(stream *capture) string {
	text, _ := stream.text(stream.limit)
	if cleaned := plaintext.Of(text); cleaned != text {
		text = r.masker.Text(cleaned)
	}
	return strings.TrimSpace(text)
}

// summarize returns the reported summary. Without one, it returns the error message, if any, and the end of stdout.
// stderr has room of its own, so that neither can push it out.
func summarize(reported, errorMessage, stdout, stderr string) string {
	room := maxSummaryBytes - len(stderr)
	if reported != "" {
		return strings.TrimSpace(head(reported, room) + stderr)
	}
	start := errorMessage + stderr
	if start != "" {
		start += "\n\n"
	}
	stdout = stdout[max(0, len(stdout)-(maxSummaryBytes-len(start))):]
	return strings.TrimSpace(start + strings.ToValidUTF8(stdout, ""))
}

// stderrToShow returns the end of a failed run's stderr as a paragraph and a Markdown code block, or nothing if the
// error message says it all.
func (r *Record) stderrToShow(result shared.Result) string {
	if result.ErrorCode == "" || result.ErrorCode == shared.CodeCancelled {
		return ""
	}
	text := r.plain(&r.stderr)
	if strings.Contains(result.ErrorMessage, text) {
		return ""
	}
	if len(text) > stderrClueBytes {
		text = strings.ToValidUTF8(text[len(text)-stderrClueBytes:], "")
		if _, wholeLines, found := strings.Cut(text, "\n"); found {
			text = wholeLines
		}
	}
	// A zero-width space keeps the text from ending its block.
	text = strings.ReplaceAll(text, "```", "``\u200b`\u200b")
	return "\n\nThe end of stderr:\n\n```\n" + text + "\n```"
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
