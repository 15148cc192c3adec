package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const maxSummaryBytes, mostListed = 20 << 10, 30

// comment is what the task is told. Left to itself, Paperclip drops a summary that opens like narration, says nothing of
// a failure's cause, and runs a job again that said nothing.
func (p *planner) comment() string {
	text := strings.TrimSpace(p.result.Summary)
	if !strings.Contains(text, p.result.ErrorMessage) {
		text = strings.TrimSpace(p.result.ErrorMessage + "\n\n" + text)
	}
	parts := []string{cmp.Or(strings.ToValidUTF8(text[:min(len(text), maxSummaryBytes)], ""), "The run succeeded, with no summary.")}
	if leftOut := p.result.LeftOut; len(leftOut) > 0 {
		if len(leftOut) > mostListed {
			leftOut = append(leftOut[:mostListed:mostListed], fmt.Sprintf("And %d more, which the run's log names.", len(leftOut)-mostListed))
		}
		parts = append(parts, "Left out:\n\n- "+strings.Join(leftOut, "\n- "))
	}
	parts = slices.Concat(parts, p.notes, p.run.Notes)
	if p.run.Late {
		parts = append(parts, LateNote(p.run.ID))
	}
	return strings.Join(parts, "\n\n")
}

// LateNote ends the comment of a run that Paperclip did not record.
func LateNote(runID string) string {
	return fmt.Sprintf("Paperclip or its adapter was restarted during run %s, so its log here may be incomplete. If this task is open and has a hold, nothing wakes its agent until you lift that.", runID)
}
