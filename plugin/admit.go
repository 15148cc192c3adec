package plugin

import (
	"context"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/policy"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/slot"
)

// admit resolves the request and waits for its turn. It returns a plan with a slot, or a plan with a fault.
func (a *Adapter) admit(ctx context.Context, warn func(string), makePlan func() resolve.Plan) (resolve.Plan, *slot.Slot) {
	dir, plan := adaptersDir(), makePlan()
	if plan.Failed() {
		return plan, nil
	}
	if ctx.Err() != nil {
		plan.Fail(fault.Cancelled(ctx, "Cancelled before the command started"))
		return plan, nil
	}
	place, err := slot.Take(dir, plan.Policy.MaxConcurrentRuns)
	if place == nil && err == nil {
		warn(fmt.Sprintf("Waiting for another run to end: the operator's policy allows %d at once (maxConcurrentRuns).", plan.Policy.MaxConcurrentRuns))
		place, err = slot.Await(ctx, dir, func() int {
			current, _ := policy.Load(dir) // One that cannot be read has no limit, and refuses the run below.
			return current.MaxConcurrentRuns
		})
		if place != nil {
			// The policy, and the files that the plan rests on, may have changed meanwhile.
			plan = makePlan()
		}
	}
	switch {
	case err != nil:
		plan.Fail(plan.Policy.Deny("has maxConcurrentRuns, and the runs cannot be counted: %v", err))
	case place == nil:
		plan.Fail(fault.Cancelled(ctx, "Cancelled before the command started"))
	case plan.Failed():
		place.Release()
	default:
		return plan, place
	}
	return plan, nil
}
