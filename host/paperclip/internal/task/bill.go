package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// This file bills a run whose cost Paperclip has not recorded.

// lostCostTimeout is how long Paperclip may take to enter a cancelled run's cost.
const lostCostTimeout = 30 * time.Second

// billingTypes are the names that a result may use, and those of Paperclip's ledger.
var billingTypes = map[string]string{
	"api":                   "metered_api",
	"metered_api":           "metered_api",
	"subscription":          "subscription_included",
	"subscription_included": "subscription_included",
	"subscription_overage":  "subscription_overage",
	"credits":               "credits",
	"fixed":                 "fixed",
}

// costOf returns the event that Paperclip would make of the run's result, and whether it would make one.
func costOf(run *store.RunRecord) (event client.CostEvent, hasCost bool) {
	result := run.Result
	provider := cmp.Or(result.Provider, "unknown")
	event = client.CostEvent{
		AgentID: run.Agent.ID, RunID: run.ID, TaskID: run.TaskID, ProjectID: run.ProjectID,
		BillingType: cmp.Or(billingTypes[result.BillingType], "unknown"),
		Provider:    provider, Biller: cmp.Or(result.Biller, provider), Model: cmp.Or(result.Model, "unknown"),
	}
	if event.BillingType != "subscription_included" {
		event.CostCents = int64(math.Round(max(*cmp.Or(result.CacheAdjustedCostUSD, result.CostUSD, new(0.0)), 0) * 100))
	}
	// Only Paperclip knows how much of a session's total is this run's.
	if result.Usage != nil && result.UsageBasis != "session_cumulative" {
		event.Usage = *result.Usage
	}
	return event, event.CostCents > 0 || event.Usage != shared.Usage{}
}

// bill does what Paperclip does with a result that it records.
func (d *delivery) bill(ctx context.Context) error {
	if _, hasCost := costOf(d.run); !hasCost {
		return nil
	}
	// A run that was cancelled keeps its usage even if its cost was lost.
	if run, err := d.task.HeartbeatRun(ctx, d.run.ID); err != nil || run.UsageJSON != nil && !d.isCut {
		return err
	}
	if isSent, err := d.isBilled(ctx); isSent || err != nil {
		return err
	}
	event, _ := costOf(d.run)
	event.OccurredAt = d.run.BilledAt
	return d.task.AddCost(ctx, d.task.CompanyID, event)
}

// billIfLost is for a cancelled run, whose cost Paperclip can lose to a deadlock with the cancel. The ledger cannot be
// asked about one run. So the cost counts as lost only if all of the agent's costs since the run's end are less.
func (d *delivery) billIfLost(ctx context.Context) {
	event, hasCost := costOf(d.run)
	if !hasCost {
		return
	}
	began, isLost := time.Now(), false
	poll(ctx, time.Second, func() bool {
		since, err := d.task.CostsBetween(ctx, d.task.CompanyID, d.task.AgentID, d.run.EndedAt, time.Now())
		isMissing := since == nil || since.CostCents < event.CostCents ||
			event.CostCents == 0 && since.OutputTokens < int64(event.OutputTokens)
		isLost = err == nil && isMissing && time.Since(began) > lostCostTimeout
		return isLost || err == nil && !isMissing || err != nil && !client.IsTransient(err)
	})
	if !isLost {
		return
	}
	if err := client.Retry(ctx, conflictTime, func() error { return d.bill(ctx) }); err != nil {
		d.warn(d.mask(fmt.Sprintf("Paperclip has lost this run's cost of %d cents, and it could not be billed: %v.",
			event.CostCents, err)))
	}
}

// isBilled looks for the run's cost event. An event has no key, so its time serves as one. If none has been sent yet,
// isBilled chooses a time that no other event has.
func (d *delivery) isBilled(ctx context.Context) (bool, error) {
	if before := d.run.SpentBefore; before != nil && d.run.BilledAt.IsZero() && d.task.ID != "" {
		costs, err := d.task.Costs(ctx)
		if err != nil || costs.CostCents+costs.InputTokens+costs.OutputTokens+costs.CachedInputTokens != *before {
			return true, err
		}
	}
	if !d.run.BilledAt.IsZero() {
		return d.task.HasCost(ctx, d.task.CompanyID, d.task.AgentID, d.run.BilledAt)
	}
	// The runs that a new host resumes all come here at the same moment.
	at := time.Now().UTC().Add(-rand.N(10 * time.Second)).Truncate(time.Millisecond)
	if isTaken, err := d.task.HasCost(ctx, d.task.CompanyID, d.task.AgentID, at); isTaken || err != nil {
		return false, cmp.Or(err, client.Transient(errors.New("another cost has the same time")))
	}
	d.run.BilledAt = at
	d.save()
	return false, nil
}
