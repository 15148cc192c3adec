package policy

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/fault"
)

const retryInterval = 20 * time.Millisecond

// turnstile lets only the longest-waiting run of this process look for a slot.
var turnstile = make(chan struct{}, 1)

// Admit waits until fewer than maxConcurrentRuns runs are under way, and first calls waiting if there is no room now. The
// run must call leave when it ends. Both results are nil if ctx ended first.
func (p Policy) Admit(ctx context.Context, waiting func(limit int)) (leave func(), problem *fault.Fault) {
	if p.maxConcurrentRuns == 0 {
		return func() {}, nil
	}
	if len(turnstile) == 0 {
		if leave, problem = p.tryAdmit(); leave != nil || problem != nil {
			return leave, problem
		}
	}
	waiting(p.maxConcurrentRuns)
	select {
	case turnstile <- struct{}{}:
		defer func() { <-turnstile }()
	case <-ctx.Done():
		return nil, nil
	}
	for {
		if leave, problem = p.tryAdmit(); leave != nil || problem != nil {
			return leave, problem
		}
		select {
		// Two processes that reached for one slot have both let go, and must not meet again.
		case <-time.After(retryInterval/2 + rand.N(retryInterval)):
		case <-ctx.Done():
			return nil, nil
		}
	}
}

func (p Policy) tryAdmit() (leave func(), problem *fault.Fault) {
	leave, err := takeSlot(filepath.Dir(p.File), p.maxConcurrentRuns)
	if err != nil {
		return nil, p.deny("has maxConcurrentRuns, and the runs cannot be counted: %v", err)
	}
	return leave, nil
}
