package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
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

// withPlugin makes a call on the active plugin, and again on its successor while call fails with an error that is
// repeatable.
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
				Code:    "policy_not_applied",
				Level:   shared.LevelWarn,
				Message: fmt.Sprintf("The %s adapter does not apply the operator's policy.", a.adapterType),
			})
		}
		return err
	})
	for _, message := range unresolved {
		report.Checks = append(report.Checks,
			shared.Check{Code: "secret_unresolved", Level: shared.LevelError, Message: message})
	}
	return report, err
}

func (a *hostedAdapter) Execute(
	ctx context.Context, req shared.Request, sink shared.Sink,
) (result shared.Result, err error) {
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
	result, err = a.execute(ctx, req, unresolved, entry, func(event shared.Event) {
		entry.Note(event)
		sink.Send(event)
	})
	return withCause(ctx, result), err
}

var errSinkPanicked = errors.New("its sink panicked")

func (a *hostedAdapter) execute(
	ctx context.Context, req shared.Request, unresolved []string, entry *runs.Entry, sink shared.Sink,
) (result shared.Result, err error) {
	if len(unresolved) > 0 && ctx.Err() == nil {
		return shared.Refusal(shared.CodeInvalidConfig, unresolved[0]), nil
	}
	var asked *instance

	started := time.Now()
	err = a.withPlugin(ctx, transport.ErrNotSent, func(plugin *instance) (err error) {
		req, refusal, refused := a.host.fit(plugin.Description, req)
		result = refusal
		if !refused {
			started = time.Now()
			result, err = plugin.Adapter.Execute(ctx, req, sink)
		}
		if !errors.Is(err, transport.ErrNotSent) {
			asked = plugin
		}
		return err
	})
	if errors.Is(err, transport.ErrLost) {
		result, err = lostResult(asked, entry, req.Kill), nil

	}
	switch {
	case err == nil:
		return complete(result, asked.Description.Version, time.Since(started)), nil
	case asked != nil:
		return result, err
	case ctx.Err() != nil:
		//nolint:nilerr // A cancel is a result.
		return shared.Refusal(shared.CodeCancelled, "Cancelled before the run started."), nil
	case errors.Is(err, transport.ErrNotSent):
		return shared.Result{}, unavailable(a.adapterType, "%v", err)
	default:
		return shared.Result{}, err
	}
}

// complete adds to a plugin's result what the host knows, and an adapter need not report.
func complete(result shared.Result, version string, elapsed time.Duration) shared.Result {
	result.AdapterVersion = cmp.Or(result.AdapterVersion, version)
	if !result.NotStarted {
		result.Duration = cmp.Or(result.Duration, elapsed)
	}
	return result
}

// withCause ends a cancelled run's message with the cause of its context's end, which does not cross to the plugin.
func withCause(ctx context.Context, result shared.Result) shared.Result {
	cause := context.Cause(ctx)
	//nolint:errorlint // A wrapping error says more.
	if result.ErrorCode == shared.CodeCancelled && cause != nil && cause != context.Canceled {
		result.ErrorMessage = fmt.Sprintf("%s: %v.", strings.TrimSuffix(result.ErrorMessage, "."), cause)
	}
	return result
}

// ResultOf turns an error of Execute into a result, for a caller that must report one.
func ResultOf(err error) shared.Result {
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrClosed) {
		return shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The run could not start: %v", err))
	}
	result := shared.Refusal(shared.CodePluginLost,
		fmt.Sprintf("The plugin gave no result, so the run's outcome is unknown: %v", err))
	result.NotStarted = false
	return result
}

const (
	keptOutputBytes = 24 << 10
	// A dying process closes its connection a moment before it can be reaped.
	endingWait             = 500 * time.Millisecond
	supervisorPollInterval = 20 * time.Millisecond
)

// awaitStop waits for the supervisor that outlives the plugin, so that the caller's next run cannot overlap this one.
// It reports whether the work is known to have stopped.
func awaitStop(spawned shared.Spawned, kill <-chan struct{}) bool {
	if spawned.Supervisor == 0 {
		return false
	}
	for deadline := time.After(spawned.StopTimeout); launch.IsAlive(spawned.Supervisor); {
		select {
		case <-time.After(supervisorPollInterval):
		case <-deadline:
			return false
		case <-kill:
			return false
		}
	}
	return true
}

// lostResult makes the result that a dead plugin cannot, once the run's work has stopped.
func lostResult(plugin *instance, entry *runs.Entry, kill <-chan struct{}) shared.Result {
	stopped := awaitStop(entry.Spawned(), kill)
	how := "the connection broke"
	select {
	case <-plugin.Exited():
		how = plugin.ExitStatus() // Its log is about all its runs, so none of that is quoted.
	case <-time.After(endingWait):
	}
	details := entry.Tails(keptOutputBytes)
	details["adapterVersion"] = plugin.Description.Version
	state := "Its work may still be stopping."
	if stopped {
		state = "Its command has been stopped."
	}
	encoded, _ := json.Marshal(details)
	return shared.Result{
		ErrorCode: shared.CodePluginLost,
		ErrorMessage: fmt.Sprintf(
			"The %s plugin was lost during the run (%s), so the run's outcome is unknown. %s Check what it had done before you run it again.",
			plugin.Description.Type,
			how,
			state,
		),
		ResultJSON: encoded,
	}
}
