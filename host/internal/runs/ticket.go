package runs

import (
	"context"
	"strings"
	"sync"
)

// Ticket lets whoever asks for a run keep it listed after its end, while its result is delivered.
type Ticket struct {
	abandon func()

	mu       sync.Mutex
	entry    *Entry
	detached bool
}

type ticketKey struct{}

// WithTicket returns a context for one run. Stopping that run after its end calls abandon. The caller must call Close.
func WithTicket(ctx context.Context, abandon func()) (context.Context, *Ticket) {
	t := &Ticket{abandon: abandon}
	return context.WithValue(ctx, ticketKey{}, t), t
}

func (t *Ticket) bind(e *Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	stopRun := e.stop
	e.stop = func(kill bool) {
		e.mu.Lock()
		delivering := e.State == Delivering
		e.mu.Unlock()
		if stopRun(kill); delivering {
			t.abandon()
		}
	}
	if t.entry, e.holds = e, e.holds+1; t.detached {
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
		if e.Delivery != "" || e.holds == 0 {
			return
		}
		if e.Delivery = Pending; e.State == Ended {
			e.State = Delivering
		}
		e.save()
	})
}

// asSentences puts joined errors on one line.
var asSentences = strings.NewReplacer(".\n", ". ", "\n", ". ")

// Close takes how the delivery went, if there was one.
func (t *Ticket) Close(failure error) {
	e := t.update(func(e *Entry) {
		switch e.State = Ended; {
		case e.Delivery == "":
		case failure != nil:
			e.Delivery, e.DeliveryError = Failed, shorten(asSentences.Replace(failure.Error()))
		default:
			e.Delivery = Delivered
		}
	})
	if e != nil {
		e.release()
	}
}
