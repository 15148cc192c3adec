package serve

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxSummaryBytes = 16 << 10

// executionResult is Paperclip's AdapterExecutionResult.
type executionResult struct {
	shared.Result
	ExecutionRecovery json.RawMessage `json:"executionRecovery,omitempty"`
}

func (c *call) execute(ctx context.Context, f frame) (executionResult, error) {
	in, refusal := translate(f)
	if in.aborted {
		c.cancel(errAborted)
	}
	if refusal != nil {
		return forPaperclip(task.Result{Result: *refusal, Repeatable: true}), nil
	}
	c.chooseCommandURLs(&in)
	log := c.newRunLog(in.adapterType)
	defer log.flush()
	if in.contextCut {
		log.warn("The task's text is too large for a request, so the run gets only the start of it, and none of the thread.")
	}
	in.Protected.ReadOnly = c.ownFiles
	c.lasts = task.SurvivesRestart(in.Config) && c.outlive()
	if c.lasts && c.place.Obstacle != "" {
		check := c.place.SurvivalCheck()
		log.warn(check.Message + " " + check.Hint)
	}
	outcome := c.tasks.Execute(ctx, c.watched, in.Request, task.Observer{Events: log.take, Preparing: c.tellPreparing})
	if outcome.Outlived {
		return executionResult{}, errors.New("the run outlived its bridge, and reports through the API")
	}
	return forPaperclip(outcome), nil
}

// tellPreparing lets the bridge know, should this process die, whether the command can have started.
func (c *call) tellPreparing(isPreparing bool) {
	c.out.write("preparing", c.id, strconv.AppendBool(nil, isPreparing))
}

// forPaperclip spells an outcome as Paperclip wants it, and bounds what it would choke on.
func forPaperclip(outcome task.Result) executionResult {
	out := executionResult{Result: outcome.Result}
	out.NotStarted = false
	if outcome.Repeatable {
		// This spares the task the hold that follows a failed run.
		out.ExecutionRecovery = json.RawMessage(`{"kind":"bootstrap","providerWorkStarted":false}`)
	}
	// A plugin may put anything in these. Paperclip takes only objects.
	for _, object := range []*json.RawMessage{&out.SessionParams, &out.ErrorMeta, &out.Question} {
		if !gjson.ParseBytes(*object).IsObject() || !json.Valid(*object) {
			*object = nil
		}
	}
	out.SessionParams, out.ResultJSON = wrapNumbers(out.SessionParams), numbersAsText(out.ResultJSON)
	if out.ExitCode != nil {
		out.ExitCode = new(int(int32(*out.ExitCode))) // Windows exit codes are unsigned.
	}
	// Replacing NUL makes text longer.
	if summary := strings.Map(client.StorableRune, out.Summary); len(summary) > maxSummaryBytes {
		out.Summary = strings.ToValidUTF8(summary[:maxSummaryBytes], "")
	}
	// A cancel or a pause can come after the result has left. Unless the result says that the command has stopped,
	// Paperclip then answers 409, and leaves the agent's other runs going. After losing the plugin, nobody can say so.
	if out.ErrorCode != shared.CodePluginLost {
		details := map[string]json.RawMessage{}
		_ = json.Unmarshal(out.ResultJSON, &details) // It is an object, or absent.
		details["executionCancellation"], _ = json.Marshal(
			map[string]any{"state": "acknowledged", "acknowledgedAt": time.Now().UTC()})
		out.ResultJSON, _ = json.Marshal(details)
	}
	return out
}
