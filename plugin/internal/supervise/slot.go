package supervise

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Slots count the runs of an adapters directory, for the policy's maxConcurrentRuns. Every run holds a slot,
// with or without a limit, so that a limit that is set later counts the runs under way.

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

// TakeSlot returns a slot, or nil if limit runs are under way or others are waiting. A limit of 0 is none.
func TakeSlot(dir string, limit int) (*Slot, error) {
	if limit > 0 && len(queue) > 0 {
		return nil, nil
	}
	return take(dir, limit)
}

// AwaitSlot waits for a slot, and asks for the limit anew at each attempt. It returns nil if ctx ends first.
func AwaitSlot(ctx context.Context, dir string, limit func() int) (slot *Slot, err error) {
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

// lingerTime is how long a consumer that does not take a run's output can keep the next run waiting.
const lingerTime = time.Second

// Linger keeps a slot past its run's last process, so that the next run cannot change the files that this one attaches.
type Linger struct {
	release func()
	timer   *time.Timer
	began   time.Time
}

// Linger takes over the release of the slot.
func (s *Slot) Linger() *Linger { return &Linger{release: sync.OnceFunc(s.Release)} }

// Begin is for when the last process has ended.
func (l *Linger) Begin() { l.began, l.timer = time.Now(), time.AfterFunc(lingerTime, l.release) }

// Extend keeps the slot until Release. If that is too late, it returns since when another run may have had the slot.
func (l *Linger) Extend() (lostSince time.Time) {
	if l.timer.Stop() {
		return time.Time{}
	}
	return l.began
}

// Release may be called more than once, and on nil.
func (l *Linger) Release() {
	if l != nil {
		l.release()
	}
}

// Turn is a run's sole right to the directories that its config's attachments reach into. Nobody could tell which of
// two runs had written a file there.
type Turn struct {
	// Lock holds the turn for as long as any process has it open. It is nil on some systems.
	Lock    *os.File
	release func()
}

// Release gives up this process's hold on the turn. It may be called more than once, and on nil.
func (t *Turn) Release() {
	if t != nil {
		t.release()
	}
}

// TakeTurn returns nil while a run of any host on this machine has one of the directories. A directory's value is true
// if those beneath it count too.
func TakeTurn(dirs map[string]bool) (*Turn, error) {
	// A lock's value is true if it is exclusive.
	locks := map[string]bool{}
	for dir, isTree := range dirs {
		locks["in "+dir] = true
		if isTree {
			locks["beneath "+dir] = true
		}
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if name := "beneath " + filepath.Dir(dir); !locks[name] {
				locks[name] = false
			}
		}
	}
	return lockAll(locks)
}

// AwaitTurn waits for TakeTurn. It returns nil if ctx ends first.
func AwaitTurn(ctx context.Context, dirs map[string]bool) (turn *Turn, err error) {
	poll(ctx, func() bool {
		turn, err = TakeTurn(dirs)
		return turn != nil || err != nil
	})
	return turn, err
}

// Locks returns the files that hold a slot and a turn, for a Request. turn may be nil.
func Locks(slot *Slot, turn *Turn) (locks []*os.File) {
	if slot.Lock != nil {
		locks = append(locks, slot.Lock)
	}
	if turn != nil && turn.Lock != nil {
		locks = append(locks, turn.Lock)
	}
	return locks
}
