// Package slot counts the runs of an adapters directory, for the policy's maxConcurrentRuns. Every run holds a slot,
// with or without a limit, so that a limit that is set later counts the runs under way.
package slot

import (
	"context"
	"math/rand/v2"
	"os"
	"sync"
	"time"
)

const retryInterval = 20 * time.Millisecond

var (
	// queue lets only the longest-waiting run of this process look for a slot.
	queue = make(chan struct{}, 1)

	mu sync.Mutex
	// unlocked counts this process's runs that have no lock: the system has none, or the directory did not exist.
	unlocked int
)

// Slot is one run's place.
type Slot struct {
	// Lock holds the place for as long as any process has it open. It may be nil.
	Lock *os.File
}

// Release gives up this process's hold on the slot. Call it once.
func (s *Slot) Release() {
	if s.Lock != nil {
		_ = s.Lock.Close()
		return
	}
	mu.Lock()
	defer mu.Unlock()
	unlocked--
}

// Take returns a slot, or nil if limit runs are under way or others are waiting. A limit of 0 is none.
func Take(dir string, limit int) (*Slot, error) {
	if limit > 0 && len(queue) > 0 {
		return nil, nil
	}
	return take(dir, limit)
}

// Await waits for a slot, and asks for the limit anew at each attempt. It returns nil if ctx ends first.
func Await(ctx context.Context, dir string, limit func() int) (slot *Slot, err error) {
	select {
	case queue <- struct{}{}:
		defer func() { <-queue }()
	case <-ctx.Done():
		return nil, nil
	}
	poll(ctx, func() bool {
		slot, err = take(dir, limit())
		return slot != nil || err != nil
	})
	return slot, err
}

// poll makes attempts until one is the last, or ctx ends. The pauses vary, because two processes that reached for the
// same lock have both let go, and must not meet again.
func poll(ctx context.Context, attempt func() (isLast bool)) {
	for !attempt() {
		select {
		case <-time.After(retryInterval/2 + rand.N(retryInterval)):
		case <-ctx.Done():
			return
		}
	}
}

func take(dir string, limit int) (*Slot, error) {
	if limit == 0 {
		if lock := lockAny(dir); lock != nil {
			return &Slot{lock}, nil
		}
	}
	mu.Lock()
	defer mu.Unlock()
	switch {
	case limit > 0 && unlocked >= limit:
		return nil, nil
	case limit == 0 || !canLock:
		unlocked++
		return &Slot{}, nil
	}
	lock, err := lockWithin(dir, limit-unlocked)
	if lock == nil {
		return nil, err
	}
	return &Slot{lock}, nil
}
