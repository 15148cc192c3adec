package deliver

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// billingTypes are the names that a result may use, and those of Paperclip's ledger.
var billingTypes = map[string]string{
	"api": "metered_api", "metered_api": "metered_api", "subscription": "subscription_included", "subscription_included": "subscription_included",
	"subscription_overage": "subscription_overage", "credits": "credits", "fixed": "fixed",
}

// bill does what Paperclip does with a result that it records. A cost event has no key, so the ledger's total tells
// whether it has been sent.
func (d *Delivery) bill(ctx context.Context) error {
	result := d.Run.Result
	usage, billingType := *cmp.Or(result.Usage, &shared.Usage{}), cmp.Or(billingTypes[result.BillingType], "unknown")
	cents := int64(math.Round(max(*cmp.Or(result.CacheAdjustedCostUSD, result.CostUSD, new(0.0)), 0) * 100))
	if billingType == "subscription_included" {
		cents = 0
	}
	if result.UsageBasis == "session_cumulative" {
		usage = shared.Usage{} // Only Paperclip knows how much of it is this run's.
	}
	if cents == 0 && usage == (shared.Usage{}) {
		return nil
	}
	if row, err := d.Task.Get(ctx, "heartbeat-runs", d.Run.ID); err != nil || row.Get("usageJson").IsObject() {
		return err
	}
	spent, err := d.spent(ctx)
	if err != nil || d.Run.SpentBefore != nil && spent != *d.Run.SpentBefore {
		return err
	}
	d.Run.SpentBefore = &spent
	d.Save()
	provider := cmp.Or(result.Provider, "unknown")
	event := api.Object{
		"agentId": d.Run.Agent.ID, "heartbeatRunId": d.Run.ID, "issueId": d.Run.TaskID, "projectId": d.Run.ProjectID, "occurredAt": time.Now().UTC(),
		"costCents": cents, "billingType": billingType, "provider": provider, "biller": cmp.Or(result.Biller, provider), "model": cmp.Or(result.Model, "unknown"),
		"inputTokens": usage.InputTokens, "outputTokens": usage.OutputTokens, "cachedInputTokens": usage.CachedInputTokens,
	}
	maps.DeleteFunc(event, func(_ string, value any) bool { return value == "" })
	_, err = d.Task.Call(ctx, http.MethodPost, event, "companies", d.Task.CompanyID, "cost-events")
	return err
}

// spent is a number that grows with each bill of the task, or of the agent where there is no task.
func (d *Delivery) spent(ctx context.Context) (total int64, err error) {
	path := []string{"issues", d.Task.ID, "cost-summary"}
	if d.Task.ID == "" {
		path = []string{"agents", d.Task.AgentID}
	}
	row, err := d.Task.Get(ctx, path...)
	for _, amount := range row.Get("[costCents,inputTokens,outputTokens,cachedInputTokens,spentMonthlyCents]").Array() {
		total += amount.Int()
	}
	return total, err
}
