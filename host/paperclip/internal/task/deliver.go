package task

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// delivery takes the result of a run with surviveRestart to Paperclip. No call is repeated if it may have had its effect.
type delivery struct {
	*run
	result   shared.Result
	gone     <-chan struct{}
	ticket   *runs.Ticket
	reported bool
}

func (d *delivery) isGone() bool {
	select {
	case <-d.gone:
		return true
	default:
		return false
	}
}

// persist waits for a Paperclip that has died, or is about to, to come back.
func (d *delivery) persist(ctx context.Context) bool {
	pause, gone := deliveryPause, (<-chan struct{})(nil)
	if !d.late {
		pause, gone = dyingTime, d.gone
	}
	select {
	case <-time.After(pause):
	case <-gone:
		d.ticket.Detach()
		d.late = true
	case <-ctx.Done():
	}
	return d.late && ctx.Err() == nil
}

// settle does what any run's end does to its task.
func (d *delivery) settle(ctx context.Context, files []shared.Attachment) (handOver func(context.Context) error) {
	if d.isGone() {
		d.ticket.Detach()
		// A server that is still starting could fail a call that cannot be repeated.
		_, _ = fetchRun(ctx, d.server)
	}
	for _, file := range files {
		d.upload(ctx, file)
	}
	if d.isGone() {
		d.report(ctx, nil) // The summary comes before the status that it explains.
	}
	return d.run.settle(ctx, d.result)
}

// awaitRecord waits to see whether Paperclip took the result, or was shutting down and dropped it. The status is that of a
// run that it recorded, or empty if that could not be learned.
func (d *delivery) awaitRecord(ctx context.Context) (status string, dropped bool) {
	for {
		select {
		case <-time.After(recordingTime):
		case <-d.gone:
		case <-ctx.Done():
		}
		wasGone := d.isGone()
		row, err := fetchRun(ctx, d.server)
		switch status := row.Get("status").Str; {
		case err != nil:
			// Delivering blind could bill twice.
			if d.isGone() {
				d.failed("Could not learn whether Paperclip recorded the run: %v.", err)
			}
			return "", false
		case status == "interrupted", row.Get("errorCode").Str == "process_lost", status == "running" && wasGone:
			return "", true
		case status != "running":
			return status, false
		}
	}
}

// report does, once, what Paperclip would have done with the result: it bills the cost and posts the summary.
func (d *delivery) report(ctx context.Context, handOver func(context.Context) error) {
	d.ticket.Detach()
	if d.late = true; !d.reported {
		d.reported = true
		d.bill(ctx)
		if d.wake.taskID != "" {
			body := fmt.Sprintf("%s\n\nRun %s outlived a restart of Paperclip, so its log here is incomplete.", commentOn(d.result), d.req.RunID)
			if _, err := d.call(ctx, http.MethodPost, object{"body": strings.ReplaceAll(body, "\x00", "\uFFFD")}, "comments"); err != nil {
				d.failed("Could not post the summary: %v.", err)
			}
		}
	}
	if handOver != nil {
		if err := handOver(ctx); err != nil {
			d.failed("Could not pass the task to its reviewer: %v.", err)
		}
	}
}

// billingTypes are the names that a result may use, and those of Paperclip's ledger.
var billingTypes = map[string]string{
	"api": "metered_api", "metered_api": "metered_api", "subscription": "subscription_included", "subscription_included": "subscription_included",
	"subscription_overage": "subscription_overage", "credits": "credits", "fixed": "fixed",
}

func (d *delivery) bill(ctx context.Context) {
	result := d.result
	usage, billingType := *cmp.Or(result.Usage, &shared.Usage{}), cmp.Or(billingTypes[result.BillingType], "unknown")
	cents := math.Round(max(*cmp.Or(result.CacheAdjustedCostUSD, result.CostUSD, new(0.0)), 0) * 100)
	if billingType == "subscription_included" {
		cents = 0
	}
	if result.UsageBasis == "session_cumulative" {
		usage = shared.Usage{} // Only Paperclip knows how much of it is this run's.
	}
	if cents == 0 && usage == (shared.Usage{}) {
		return
	}
	provider := cmp.Or(result.Provider, "unknown")
	event := object{
		"agentId": d.req.Agent.ID, "heartbeatRunId": d.req.RunID, "occurredAt": time.Now().UTC(), "costCents": int64(cents), "billingType": billingType,
		"provider": provider, "biller": cmp.Or(result.Biller, provider), "model": cmp.Or(result.Model, "unknown"),
		"inputTokens": usage.InputTokens, "outputTokens": usage.OutputTokens, "cachedInputTokens": usage.CachedInputTokens,
	}
	for key, id := range map[string]string{"issueId": d.wake.taskID, "projectId": gjson.GetBytes(d.req.Context, "projectId").Str} {
		if id != "" {
			event[key] = id
		}
	}
	if _, err := d.server.Call(ctx, http.MethodPost, event, "companies", d.req.Agent.CompanyID, "cost-events"); err != nil {
		d.failed("Could not bill the cost of %d cents: %v.", int64(cents), err)
	}
}
