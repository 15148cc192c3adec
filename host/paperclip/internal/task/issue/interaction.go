package issue

import (
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// TextOption is the only choice of a question that asks for text.
const TextOption = "process-adapter-text"

// Interaction is a question or a request for confirmation.
type Interaction struct {
	ID     string `json:"id"`
	Prompt string `json:"prompt,omitempty"`
	// IsOpen is true while it waits. One that is neither open nor has an Answer was withdrawn, or has expired.
	IsOpen bool          `json:"-"`
	Answer shared.Answer `json:"-"`
}

// ReadInteraction takes a row of a task's interactions, or an outcome in a wake's context.
func ReadInteraction(row gjson.Result) Interaction {
	status, result := row.Get("status").Str, row.Get("result")
	found := Interaction{ID: row.Get("id").Str, Prompt: row.Get("payload.questions.0.prompt").Str, IsOpen: status == "pending"}
	switch outcome := shared.Outcome(status); {
	case outcome == shared.OutcomeAccepted, outcome == shared.OutcomeRejected:
		found.Answer = shared.Answer{Outcome: outcome, Text: result.Get("reason").Str}
	case outcome == shared.OutcomeAnswered, result.Get("answers.0").Exists():
		answer := result.Get("answers.0")
		found.Answer = shared.Answer{Outcome: shared.OutcomeAnswered, Key: answer.Get("optionIds.0").Str, Text: answer.Get("otherText").Str}
		if found.Answer.Key == TextOption {
			found.Answer.Key = ""
		}
	}
	return found
}
