package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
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
	if refusal != nil {
		return present(ctx, *refusal)
	}
	log := c.newRunLog(in.adapterType)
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
	return present(ctx, result)
}

// present adds what steers Paperclip, and bounds what it would choke on.
func present(ctx context.Context, result shared.Result) executionResult {
	out := executionResult{Result: result}
	// A plugin may put anything in these. Paperclip takes only objects.
	for _, object := range []*json.RawMessage{&out.ResultJSON, &out.SessionParams, &out.ErrorMeta, &out.Question} {
		if !bytes.HasPrefix(bytes.TrimSpace(*object), []byte("{")) || !json.Valid(*object) {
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
		details := map[string]json.RawMessage{}
		_ = json.Unmarshal(out.ResultJSON, &details)
		details["executionCancellation"] = fmt.Appendf(nil, `{"state":"acknowledged","acknowledgedAt":%q}`, time.Now().UTC().Format(time.RFC3339Nano))
		out.ResultJSON, _ = json.Marshal(details)
	}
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
