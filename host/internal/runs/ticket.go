package runs

import (
	"cmp"
	"os"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Ticket keeps a run listed after its end, while its result is delivered.
type Ticket struct {
	registry *Registry
	runID    string
	stop     func(isDelivering bool)

	mu       sync.Mutex
	entry    *Entry
	detached bool
	// stopRun is for a run that was listed while it waited. It ends the wait, and later the command.
	stopRun func(kill bool)
	// isWaiting is true from Wait until the run begins. wasStopped is true once an operator has stopped the run.
	isWaiting, wasStopped bool
}

// Wait lists the run before it begins, with what it waits for. cancel is called if an operator stops it meanwhile.
// Call EndWait if the run then never begins.
func (t *Ticket) Wait(adapterType string, req shared.Request, progress string, cancel func()) {
	t.mu.Lock()
	isListed := t.isWaiting
	t.isWaiting, t.stopRun = true, func(bool) { cancel() }
	t.mu.Unlock()
	if !isListed {
		t.registry.add(&Entry{stop: t.stopListed, record: record{Run: describe(adapterType, req)}}, t.runID)
		t.registry.mu.Lock()
		t.registry.tickets[t.runID] = t
		t.registry.mu.Unlock()
	}
	t.update(func(e *Entry) { e.Progress = progress })
}

func (t *Ticket) stopListed(kill bool) {
	t.mu.Lock()
	t.wasStopped = true
	stop := t.stopRun
	t.mu.Unlock()
	stop(kill)
}

// begin hands the entry of a waiting run over to the run itself. It returns nil if the run is not listed.
func (t *Ticket) begin(stop func(kill bool)) *Entry {
	t.mu.Lock()
	wasWaiting, wasStopped := t.isWaiting, t.wasStopped
	t.isWaiting, t.stopRun = false, stop
	t.mu.Unlock()
	if !wasWaiting {
		return nil
	}
	if wasStopped {
		stop(false)
	}
	return t.update(func(e *Entry) { e.Progress = "" })
}

// EndWait gives a run that never began its result. It does nothing for any other.
func (t *Ticket) EndWait(result shared.Result) {
	if e := t.begin(func(bool) {}); e != nil {
		e.End(result)
	}
}

// Follow returns a ticket for the next run of that id, and calls stop when an operator stops it. The caller must call
// Close.
func (r *Registry) Follow(runID string, stop func(isDelivering bool)) *Ticket {
	t := &Ticket{registry: r, runID: runID, stop: stop}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tickets[runID] = t
	return t
}

// Resume lists as delivering a run that a dead host has left, in place of that host's record of it.
func (r *Registry) Resume(run Run, result shared.Result, stop func(isDelivering bool)) *Ticket {
	run.StartedAt = time.Now().UTC()
	e := &Entry{stop: func(bool) {}, record: record{Run: run}}
	for _, past := range oldestFirst(withoutReplaced(readJournal(r.dir))) {
		if past.ID == run.ID {
			e.record, e.Replaces = past, new(past.key())
		}
	}
	for _, c := range e.Output {
		e.output.add(c.Stderr, c.Data)
	}
	e.output.total += e.Skipped
	e.Output, e.HostPID, e.State, e.Delivery, e.DeliveryError = nil, os.Getpid(), Delivering, "", ""
	e.EndedAt, e.ErrorCode, e.ErrorMessage = cmp.Or(e.EndedAt, run.StartedAt), result.ErrorCode,
		shorten(result.ErrorMessage)
	t := r.Follow(run.ID, stop)
	r.add(e, run.ID)
	e.release()
	return t
}

func (t *Ticket) bind(e *Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	stopRun := e.stop
	e.stop = func(kill bool) {
		e.mu.Lock()
		isDelivering := e.State == Delivering
		e.mu.Unlock()
		t.stop(isDelivering)
		stopRun(kill)
	}
	t.entry, e.isFollowed = e, true
	e.holds++
	if t.detached {
		e.Delivery = Pending
	}
}

func (t *Ticket) update(change func(*Entry)) *Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entry; e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		change(e)
	}
	return t.entry
}

// Detach says that Paperclip will not record the run.
func (t *Ticket) Detach() {
	t.mu.Lock()
	t.detached = true
	t.mu.Unlock()
	t.update(func(e *Entry) {
		e.Delivery = Pending
		e.save()
	})
}

// Close takes the run's result as its delivery has left it, and what of that delivery failed.
func (t *Ticket) Close(result shared.Result, failure string) {
	t.registry.mu.Lock()
	delete(t.registry.tickets, t.runID)
	t.registry.mu.Unlock()
	e := t.update(func(e *Entry) {
		e.State = Ended
		switch {
		case e.Delivery == "":
			e.ErrorCode, e.ErrorMessage = shared.ErrorCode(shorten(string(result.ErrorCode))), shorten(result.ErrorMessage)
		case failure != "":
			e.Delivery, e.DeliveryError = Failed, shorten(failure)
		default:
			e.Delivery = Delivered
		}
	})
	if e != nil {
		e.release()
	}
}
