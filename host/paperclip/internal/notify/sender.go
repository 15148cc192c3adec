package notify

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

const (
	// Events that may have siblings wait until none has come for quietTime, and at most gatherTime.
	quietTime, gatherTime = 10 * time.Second, time.Minute
	// A group that was told of waits as long again as it has been failing, within these bounds.
	shortestGroupPause, longestGroupPause = time.Minute, 30 * time.Minute
	// Past mostPerMinute messages, all that is due waits and then goes as one.
	mostPerMinute = 5
	// The pause after a failed attempt doubles.
	firstRetry, lastRetry      = 2 * time.Second, 5 * time.Minute
	busyInterval, idleInterval = time.Second, 30 * time.Second
)

// Sender sends an outbox's events. The zero value is ready.
type Sender struct {
	once   sync.Once
	nudges chan struct{}

	groups map[string]told
	// sentAt has the times of the last minute's messages.
	sentAt []time.Time
	// retryAt holds back attempts with the config that has failed.
	retryAt    time.Time
	retryPause time.Duration
	failedURL  string
}

// told is when a group was first and last told of.
type told struct{ first, last time.Time }

func (s *Sender) nudged() chan struct{} {
	s.once.Do(func() { s.nudges = make(chan struct{}, 1) })
	return s.nudges
}

// Nudge says that there is a new event. It never waits.
func (s *Sender) Nudge() {
	select {
	case s.nudged() <- struct{}{}:
	default:
	}
}

// Run sends until ctx ends.
func (s *Sender) Run(ctx context.Context, outbox Outbox) {
	for ctx.Err() == nil {
		interval := idleInterval
		if outbox.Count() > 0 {
			interval = busyInterval
			s.sendDue(ctx, outbox, time.Now())
		}
		select {
		case <-ctx.Done():
		case <-s.nudged():
		case <-time.After(interval):
		}
	}
}

func (s *Sender) sendDue(ctx context.Context, outbox Outbox, now time.Time) {
	c, err := readConfig(outbox.configPath)
	isOff := errors.Is(err, fs.ErrNotExist)
	if !isOff && now.Before(s.retryAt) && c.url == s.failedURL {
		return
	}
	lock := flock.New(filepath.Join(outbox.dir, "lock"))
	if isLocked, _ := lock.TryLock(); !isLocked { // Another host sends.
		return
	}
	defer lock.Close()
	events := outbox.waiting()
	if err != nil && !isOff {
		s.backOff(c, now)
		return
	}
	isUnwanted := func(event Event) bool { return !slices.Contains(c.on, event.Kind) }
	outbox.remove(slices.DeleteFunc(slices.Clone(events), func(event Event) bool { return !isUnwanted(event) }))
	for _, batch := range s.due(slices.DeleteFunc(events, isUnwanted), now) {
		// A message that is on its way is not given up, or the next host would send it again.
		if err := post(context.WithoutCancel(ctx), c.url, messageOf(batch)); err != nil {
			_ = os.WriteFile(outbox.failurePath(), []byte(err.Error()), 0o600) // Only status lacks it then.
			s.backOff(c, now)
			return
		}
		outbox.remove(batch)
		_ = os.Remove(outbox.failurePath())
		s.retryPause, s.sentAt = 0, append(s.sentAt, now)
		for _, event := range batch {
			s.groups[event.Group] = told{cmp.Or(s.groups[event.Group].first, now), now}
		}
	}
}

func (s *Sender) backOff(c config, now time.Time) {
	s.retryPause = min(max(2*s.retryPause, firstRetry), lastRetry)
	s.retryAt, s.failedURL = now.Add(s.retryPause), c.url
}

// due returns the events of each message that is to go now.
func (s *Sender) due(events []Event, now time.Time) (batches [][]Event) {
	if s.groups == nil {
		s.groups = map[string]told{}
	}
	maps.DeleteFunc(s.groups, func(_ string, t told) bool { return now.Sub(t.last) > 2*longestGroupPause })
	s.sentAt = slices.DeleteFunc(s.sentAt, func(at time.Time) bool { return now.Sub(at) >= time.Minute })
	byGroup := map[string][]Event{}
	for _, event := range events {
		byGroup[event.Group] = append(byGroup[event.Group], event)
	}
	for _, event := range events {
		group, earlier := byGroup[event.Group], s.groups[event.Group]
		isGathering := event.MayHaveSiblings && now.Sub(group[len(group)-1].At) < quietTime && now.Sub(event.At) < gatherTime
		isPausing := now.Sub(earlier.last) < min(max(earlier.last.Sub(earlier.first), shortestGroupPause), longestGroupPause)
		if event.ID == group[0].ID && !isGathering && !isPausing {
			batches = append(batches, group)
		}
	}
	switch room := mostPerMinute - len(s.sentAt); {
	case room <= 0:
		return nil
	case len(batches) > room:
		return [][]Event{slices.Concat(batches...)}
	default:
		return batches
	}
}
