package plugin

import (
	"context"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/supervise"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// admit waits for a slot, and then makes the plan anew. It returns a plan with a slot, or a plan with a fault.
func (a *Adapter) admit(
	ctx context.Context, warn func(string), plan resolve.Plan, makePlan func() resolve.Plan,
) (resolve.Plan, *supervise.Slot) {
	dir := adaptersDir()
	if plan.Failed() {
		return plan, nil
	}
	if ctx.Err() != nil {
		plan.Fail(fault.Cancelled(ctx, "Cancelled before the command started"))
		return plan, nil
	}
	slot, err := supervise.TakeSlot(dir, plan.Policy.MaxConcurrentRuns)
	if slot == nil && err == nil {
		warn(fmt.Sprintf("Waiting for another run to end: the operator's policy allows %d at once (maxConcurrentRuns).",
			plan.Policy.MaxConcurrentRuns))
		slot, err = supervise.AwaitSlot(ctx, dir, func() int {
			current, _ := config.LoadPolicy(dir) // One that cannot be read has no limit, and refuses the run below.
			return current.MaxConcurrentRuns
		})
		if slot != nil {
			// The policy, and the files that the plan rests on, may have changed meanwhile.
			plan = makePlan()
		}
	}
	switch {
	case err != nil:
		plan.Fail(plan.Policy.Deny("has maxConcurrentRuns, and the runs cannot be counted: %v", err))
	case slot == nil:
		plan.Fail(fault.Cancelled(ctx, "Cancelled before the command started"))
	case plan.Failed():
		slot.Release()
	default:
		return plan, slot
	}
	return plan, nil
}

// awaitTurn waits until no other run has the directories that the config's attachments reach into. It returns nil if
// the plan needs no turn, or has a fault.
func awaitTurn(ctx context.Context, warn func(string), plan *resolve.Plan) (turn *supervise.Turn, waited bool) {
	if plan.Failed() || len(plan.Config.Attachments) == 0 {
		return nil, false
	}
	dirs := report.ReachOf(plan.Resolved).Directories(plan.Config.Attachments)
	turn, err := supervise.TakeTurn(dirs)
	if waited = turn == nil && err == nil; waited {
		warn("Waiting for another run to end: the attachments of both configs reach into the same directory. " +
			"To run side by side, write the files to $PAPERCLIP_OUTPUT_DIR, and remove attachments from the config.")
		turn, err = supervise.AwaitTurn(ctx, dirs)
	}
	if err != nil {
		plan.Fail(
			fault.New(shared.CodeSpawnFailed, "The run cannot take its turn at the directory of its attachments: %v.", err).
				Remedy("Write the files to $PAPERCLIP_OUTPUT_DIR, and remove attachments from the config."),
		)
	} else if turn == nil {
		plan.Fail(fault.Cancelled(ctx, "Cancelled before the command started"))
	}
	return turn, waited
}
