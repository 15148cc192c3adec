package runs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// ask makes a request of any host, this one included.
func (r *Registry) ask(ctx context.Context, host string, asked request, take func(reply) error) error {
	asked.Version = formatVersion
	if host == r.name {
		return r.answer(ctx, asked, take)
	}
	conn, err := r.dir.dial(host)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = json.NewEncoder(conn).Encode(asked)
	for decoder := json.NewDecoder(conn); err == nil; {
		var part reply
		switch err = decoder.Decode(&part); {
		case err != nil:
			return cmp.Or(ctx.Err(), errHostEnded)
		case part.Error == errEnded.Error():
			return errEnded
		case part.Error != "":
			return errors.New(part.Error)
		case part.Done:
			return nil
		}
		err = take(part)
	}
	return err
}

var errHostEnded = errors.New("the run's host has ended")

// gather asks every host at once. The error names those that do not answer.
func (r *Registry) gather(ctx context.Context, all bool) (map[key]record, error) {
	hosts, err := r.dir.hosts()
	hosts = append(slices.DeleteFunc(hosts, func(name string) bool { return name == r.name }), r.name)
	if err != nil && len(r.own()) == 0 {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answers, failures := make([][]record, len(hosts)), make([]error, len(hosts))
	var asking sync.WaitGroup
	for i, host := range hosts {
		asking.Go(func() {
			err := r.ask(ctx, host, request{Action: "list"}, func(part reply) error { answers[i] = part.Runs; return nil })
			if pid, _, _ := strings.Cut(host, "-"); err != nil && !isGone(err) && !errors.Is(err, errHostEnded) &&
				!errors.Is(err, syscall.EPIPE) {
				failures[i] = fmt.Errorf("the host with pid %s does not answer, so its runs are missing: %w", pid, err)
			}
		})
	}
	asking.Wait()
	found := map[key]record{}
	if all {
		found = r.recent()
	}
	for _, live := range slices.Concat(answers...) {
		if all || live.State != Ended {
			found[live.key()] = live
		}
	}
	return withoutReplaced(found), errors.Join(failures...)
}

func withoutReplaced(records map[key]record) map[key]record {
	for _, run := range slices.Collect(maps.Values(records)) {
		if run.Replaces != nil {
			delete(records, *run.Replaces)
		}
	}
	return records
}

// recent reads the journal, and settles what a dead host left open.
func (r *Registry) recent() map[key]record {
	records, alive := readJournal(r.dir), map[string]bool{r.name: true}
	for k, past := range records {
		if past.State == Ended {
			continue
		}
		if _, known := alive[past.Host]; !known {
			conn, err := r.dir.dial(past.Host)
			alive[past.Host] = !isGone(err)
			if err == nil {
				_ = conn.Close()
			}
		}
		if alive[past.Host] {
			continue
		}
		past.State = Ended
		if past.EndedAt.IsZero() {
			past.State = Lost
		}
		if past.Delivery == Pending {
			past.Delivery, past.DeliveryError = Failed, "its host ended first"
		}
		records[k] = past
	}
	return records
}

func oldestFirst(records map[key]record) []record {
	return slices.SortedFunc(maps.Values(records),
		func(a, b record) int { return cmp.Or(a.StartedAt.Compare(b.StartedAt), a.Number-b.Number) })
}

// List is host.Host.Runs.
func (r *Registry) List(ctx context.Context, all bool) ([]Run, error) {
	found, err := r.gather(ctx, all)
	list := []Run{}
	for _, record := range oldestFirst(found) {
		list = append(list, record.Run)
	}
	return list, err
}

// lookUp takes an id, the start of only one, or a task's key. Of runs with the same id or task, it takes the last that
// is live, or else the last.
func (r *Registry) lookUp(ctx context.Context, id string) (record, error) {
	found, err := r.gather(ctx, true)
	matches := slices.DeleteFunc(oldestFirst(found),
		func(r record) bool { return id == "" || !strings.HasPrefix(r.ID, id) })
	if slices.ContainsFunc(matches, func(r record) bool { return r.ID == id }) {
		matches = slices.DeleteFunc(matches, func(r record) bool { return r.ID != id })
	}
	if len(matches) == 0 {
		run, unknown := lastOfTask(oldestFirst(found), id)
		if unknown != nil {
			return record{}, cmp.Or(err, unknown)
		}
		return run, nil
	}
	chosen := matches[0]
	for _, match := range matches {
		if match.ID != chosen.ID {
			return record{}, fmt.Errorf("%q is the start of both %s and %s; give more of the id", id, chosen.ID, match.ID)
		}
		if match.isLive() || !chosen.isLive() {
			chosen = match
		}
	}
	return chosen, nil
}

// lastOfTask prefers a run of the task's agent to one that replays it on the command line.
func lastOfTask(records []record, task string) (chosen record, err error) {
	isReplay := func(r record) bool { return strings.HasPrefix(r.ID, "local-") }
	var known []string
	for _, run := range slices.Backward(records) {
		known = append(known, run.Task)
		isBetter := chosen.ID == "" || run.isLive() && !chosen.isLive() ||
			!chosen.isLive() && isReplay(chosen) && !isReplay(run)
		if task != "" && strings.EqualFold(run.Task, task) && isBetter {
			chosen = run
		}
	}
	if chosen.ID == "" {
		return record{}, fmt.Errorf("no run has an id that starts with %q, or a task of that key%s", task,
			agentconfig.Suggestion(task, known))
	}
	return chosen, nil
}

func (r record) isLive() bool { return r.State != Ended && r.State != Lost }

// Logs is host.Host.Logs.
func (r *Registry) Logs(ctx context.Context, id string, follow bool, sink shared.Sink) error {
	run, err := r.lookUp(ctx, id)
	if err != nil {
		return err
	}
	pass := func(part reply) error {
		if part.Skipped > 0 {
			sink.Send(shared.Event{Warning: fmt.Sprintf("%d bytes of output are no longer kept.", part.Skipped)})
		}
		for _, c := range part.Output {
			if c.Stderr {
				sink.Send(shared.Event{Stderr: c.Data})
			} else {
				sink.Send(shared.Event{Stdout: c.Data})
			}
		}
		return nil
	}
	if run.isLive() {
		if err := r.ask(ctx, run.Host, request{Action: "logs", Number: run.Number, Follow: follow}, pass); !errors.Is(err,
			errEnded) {
			return err
		}
	}
	past := readJournal(r.dir)[run.key()]
	return pass(reply{Output: past.Output, Skipped: past.Skipped})
}

// Stop is host.Host.Stop.
func (r *Registry) Stop(ctx context.Context, id string, kill bool) (Run, error) {
	run, err := r.lookUp(ctx, id)
	switch {
	case err != nil:
		return Run{}, err
	case !run.isLive():
		return run.Run, errEnded
	}
	err = r.ask(ctx, run.Host, request{Action: "stop", Number: run.Number, Kill: kill}, func(part reply) error {
		if len(part.Runs) == 1 {
			run = part.Runs[0]
		}
		return nil
	})
	return run.Run, err
}
