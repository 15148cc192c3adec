package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// maxAttempts bounds how many plugins are asked for a call that provably had no effect on the earlier ones.
const maxAttempts = 3

// hostedAdapter sends each call to the active plugin of its type.
type hostedAdapter struct {
	host        *Host
	adapterType string
}

// Registry lets package paperclip keep a run listed while it is delivered.
func (a *hostedAdapter) Registry() *runs.Registry { return a.host.runs }

// withPlugin makes a call on the active plugin, and again on its successor while call fails with an error that is repeatable.
func (a *hostedAdapter) withPlugin(ctx context.Context, repeatable error, call func(*instance) error) error {
	if address := a.host.options.Attach; address != "" {
		attached, err := launch.Attach(ctx, address)
		if err != nil {
			return unavailable(a.adapterType, "%v", err)
		}
		defer attached.Stop()
		if attached.Description.Type == a.adapterType {
			return call(&instance{Plugin: attached})
		}
	}
	for attempt := 1; ; attempt++ {
		plugin, err := a.host.fleet.acquire(ctx, a.adapterType)
		if err != nil {
			return err
		}
		err = func() (err error) {
			// Deferred, because a caller's sink may panic.
			defer func() { a.host.fleet.release(plugin, isDisconnect(err)) }()
			return call(plugin)
		}()
		if !errors.Is(err, repeatable) || attempt == maxAttempts {
			return err
		}
	}
}

func isDisconnect(err error) bool {
	return errors.Is(err, transport.ErrLost) || errors.Is(err, transport.ErrNotSent)
}

func (a *hostedAdapter) Describe(ctx context.Context) (description shared.Description, err error) {
	ctx, end, err := a.host.begin(ctx)
	if err != nil {
		return description, err
	}
	defer end()
	err = a.withPlugin(ctx, transport.ErrLost, func(plugin *instance) (err error) {
		description, err = plugin.Adapter.Describe(ctx)
		return err
	})
	return description, err
}

func (a *hostedAdapter) TestEnvironment(ctx context.Context, req shared.Request) (report shared.Report, err error) {
	ctx, end, err := a.host.begin(ctx)
	if err != nil {
		return report, err
	}
	defer end()
	req, unresolved := a.host.prepare(ctx, req)
	err = a.withPlugin(ctx, transport.ErrLost, func(plugin *instance) (err error) {
		req, refusal, refused := a.host.fit(plugin.Description, req)
		if refused {
			report = refusal.Report()
			return nil
		}
		report, err = plugin.Adapter.TestEnvironment(ctx, req)
		if a.host.hasPolicy() && !slices.Contains(plugin.Description.Capabilities, shared.CapabilityPolicy) {
			report.Checks = append(report.Checks, shared.Check{
				Code: "policy_not_applied", Level: shared.LevelWarn, Message: fmt.Sprintf("The %s adapter does not apply the operator's policy.", a.adapterType),
			})
		}
		return err
	})
	for _, message := range unresolved {
		report.Checks = append(report.Checks, shared.Check{Code: "secret_unresolved", Level: shared.LevelError, Message: message})
	}
	return report, err
}

func (a *hostedAdapter) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (result shared.Result, err error) {
	ctx, end, err := a.host.begin(ctx)
	if err != nil {
		return result, err
	}
	defer end()
	killed, release := req.CancelOnKill(a.host.killed)
	defer release()
	killed, kill := context.WithCancel(killed)
	defer kill()
	ctx, detach := req.CancelOnKill(ctx)
	defer detach()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	req.Kill = killed.Done()

	req, unresolved := a.host.prepare(ctx, req)
	entry := a.host.runs.Begin(a.adapterType, req, func(withoutGrace bool) {
		cancel(runs.ErrStopped)
		if withoutGrace {
			kill()
		}
	})
	err = errSinkPanicked
	defer func() {
		if err != nil {
			entry.End(ResultOf(err))
		} else {
			entry.End(result)
		}
	}()
	result, err = a.execute(ctx, req, unresolved, func(event shared.Event) {
		entry.Note(event)
		sink.Send(event)
	})
	return withCause(ctx, result), err
}

var errSinkPanicked = errors.New("its sink panicked")

func (a *hostedAdapter) execute(ctx context.Context, req shared.Request, unresolved []string, sink shared.Sink) (result shared.Result, err error) {
	if len(unresolved) > 0 && ctx.Err() == nil {
		return shared.Refusal(shared.CodeInvalidConfig, unresolved[0]), nil
	}
	var asked *instance
	var tail outputTail
	started := time.Now()
	err = a.withPlugin(ctx, transport.ErrNotSent, func(plugin *instance) (err error) {
		req, refusal, refused := a.host.fit(plugin.Description, req)
		result = refusal
		if !refused {
			started = time.Now()
			result, err = plugin.Adapter.Execute(ctx, req, func(event shared.Event) {
				tail.note(event)
				sink.Send(event)
			})
		}
		if !errors.Is(err, transport.ErrNotSent) {
			asked = plugin
		}
		return err
	})
	if errors.Is(err, transport.ErrLost) {
		result, err = tail.lostResult(asked, tail.awaitStop(req.Kill)), nil

	}
	switch {
	case err == nil:
		return complete(result, asked.Description.Version, time.Since(started)), nil
	case asked != nil:
		return result, err
	case ctx.Err() != nil:
		return shared.Refusal(shared.CodeCancelled, "Cancelled before the run started."), nil //nolint:nilerr // A cancel is a result.
	case errors.Is(err, transport.ErrNotSent):
		return shared.Result{}, unavailable(a.adapterType, "%v", err)
	default:
		return shared.Result{}, err
	}
}
