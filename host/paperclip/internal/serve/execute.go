package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxSummaryBytes = 16 << 10

// executionResult is Paperclip's AdapterExecutionResult.
type executionResult struct {
	shared.Result
	ExecutionRecovery json.RawMessage `json:"executionRecovery,omitempty"`
}

func (c *call) execute(ctx context.Context, f frame) executionResult {
	in, refusal := translate(f)
	if in.aborted {
		c.cancel(errAborted)
	}
	log := c.newRunLog(in.adapterType)
	if refusal != nil {
		return present(ctx, *refusal, log)
	}
	result, err := c.adapter.Execute(ctx, in.Request, log.take)
	log.flush()
	switch {
	case err != nil:
		result = host.ResultOf(err)
	case result.ErrorCode == "" && ctx.Err() == nil && in.issueID != "" && gjson.GetBytes(in.Config, "closeIssueOnSuccess").Bool():
		if err := closeIssue(ctx, in); err != nil {
			log.warn(fmt.Sprintf("The run succeeded, but closeIssueOnSuccess could not mark its task done: %v. Paperclip may run the job again.", err))
		}
	}
	return present(ctx, result, log)
}

// present leaves it to this package alone to steer Paperclip, and bounds what Paperclip would choke on.
func present(ctx context.Context, result shared.Result, log *runLog) executionResult {
	out := executionResult{Result: result}
	details := detailsOf(result.ResultJSON)
	for _, key := range details.dropSteering() {
		log.warn(fmt.Sprintf("Dropped resultJson.%s from the result: Paperclip would take it for an instruction.", key))
	}
	if slices.Contains(steeringCodes, result.ErrorCode) {
		log.warn(fmt.Sprintf("Replaced the error code %s: Paperclip would take it for an instruction.", result.ErrorCode))
		out.ErrorCode = shared.CodeReportedFailure
	}
	// A plugin may put anything in these. Paperclip takes only objects.
	for _, object := range []*json.RawMessage{&out.SessionParams, &out.ErrorMeta, &out.Question} {
		if !gjson.ParseBytes(*object).IsObject() || !json.Valid(*object) {
			*object = nil
		}
	}
	if result.NotStarted {
		// This spares the task the hold that follows a failed run.
		out.ExecutionRecovery = json.RawMessage(`{"kind":"bootstrap","providerWorkStarted":false}`)
		out.NotStarted = false
	}
	if result.ExitCode != nil {
		out.ExitCode = new(int(int32(*result.ExitCode))) // Windows exit codes are unsigned.
	}
	// Replacing NUL makes text longer.
	if summary := strings.Map(storableRune, result.Summary); len(summary) > maxSummaryBytes {
		out.Summary = strings.ToValidUTF8(summary[:maxSummaryBytes], "")
	}
	// After losing the plugin, nobody can vouch that the command has stopped.
	if errors.Is(context.Cause(ctx), errAborted) && result.ErrorCode != shared.CodePluginLost {
		details.set("executionCancellation", map[string]any{"state": "acknowledged", "acknowledgedAt": time.Now().UTC()})
	}
	details.addWarnings(log.ownWarnings)
	out.ResultJSON, _ = json.Marshal(details) // Its members are valid JSON.
	return out
}

// closeIssue marks the run's task done, as the run itself.
func closeIssue(ctx context.Context, in invocation) error {
	if in.AuthToken == "" {
		return errors.New("the run has no API token")
	}
	_, err := api.Client{URL: in.APIURL, Key: in.AuthToken, RunID: in.RunID}.Call(ctx, http.MethodPatch, map[string]string{"status": "done"}, "issues", in.issueID)
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), in.AuthToken, "***"))
	}
	return nil
}
