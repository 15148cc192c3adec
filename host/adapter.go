package host

import (
	"context"
	"errors"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// maxAttempts bounds how many plugins are asked for a call that provably had no effect on the earlier ones.
const maxAttempts = 3

// hostedAdapter sends each call to the active plugin of its type.
type hostedAdapter struct {
	host        *Host
	adapterType string
}

// withPlugin makes a call on the active plugin, and again on its successor while call fails with an error that is repeatable.
func (a *hostedAdapter) withPlugin(ctx context.Context, repeatable error, call func(*instance) error) error {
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
	req, unresolved := a.host.prepare(ctx, a.adapterType, req)
	err = a.withPlugin(ctx, transport.ErrLost, func(plugin *instance) (err error) {
		if refusal, refused := plugin.Description.Refuses(req); refused {
			report = refusal.Report()
			return nil
		}
		report, err = plugin.Adapter.TestEnvironment(ctx, req)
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
	kill, release := a.host.joinKill(req.Kill)
	defer release()
	ctx, detach := req.CancelOnKill(ctx)
	defer detach()
	req.Kill = kill
	result, err = a.execute(ctx, req, sink)
	return withCause(ctx, result), err
}

func (a *hostedAdapter) execute(ctx context.Context, req shared.Request, sink shared.Sink) (result shared.Result, err error) {
	req, unresolved := a.host.prepare(ctx, a.adapterType, req)
	if len(unresolved) > 0 && ctx.Err() == nil {
		return shared.Refusal(shared.CodeInvalidConfig, unresolved[0]), nil
	}
	var asked *instance
	var seen witness
	started := time.Now()
	err = a.withPlugin(ctx, transport.ErrNotSent, func(plugin *instance) (err error) {
		var refused bool
		if result, refused = plugin.Description.Refuses(req); !refused {
			started = time.Now()
			result, err = plugin.Adapter.Execute(ctx, req, func(event shared.Event) {
				seen.note(event)
				sink.Send(event)
			})
		}
		if !errors.Is(err, transport.ErrNotSent) {
			asked = plugin
		}
		return err
	})
	if errors.Is(err, transport.ErrLost) {
		result, err = seen.lostResult(asked, seen.awaitStop(req.Kill)), nil
		result.ErrorMessage = mask.New(append([]string{req.AuthToken}, req.Secrets...)...).Text(result.ErrorMessage) // It quotes the plugin's log.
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

// joinKill returns a channel that closes when the caller's does or Close kills the runs. Call release when the run is over.
func (h *Host) joinKill(own <-chan struct{}) (_ <-chan struct{}, release func()) {
	killed, release := shared.Request{Kill: own}.CancelOnKill(h.killed)
	return killed.Done(), release
}
