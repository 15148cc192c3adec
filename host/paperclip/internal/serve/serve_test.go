package serve

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// adapterFunc is an adapter that only executes.
type adapterFunc func(context.Context, shared.Request, shared.Sink) shared.Result

func (adapterFunc) Describe(context.Context) (shared.Description, error) {
	return shared.Description{Type: "process"}, nil
}

func (adapterFunc) TestEnvironment(context.Context, shared.Request) (shared.Report, error) {
	panic("made-up-secret")
}

func (f adapterFunc) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	return f(ctx, req, sink), nil
}

// peer plays the bridge.
type peer struct {
	*testing.T
	in  io.Writer
	out *bufio.Reader
}

func newPeer(ctx context.Context, t *testing.T, adapter adapterFunc) peer {
	inRead, inWrite := io.Pipe()
	outRead, outWrite := io.Pipe()
	served := make(chan error)
	go func() {
		served <- Serve(ctx, adapter, runs.New(adapterdir.Dir(t.TempDir()), hclog.NewNullLogger()), inRead, outWrite)
	}()
	t.Cleanup(func() {
		_, _ = inWrite.Close(), outRead.Close()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return peer{t, inWrite, bufio.NewReader(outRead)}
}

func (p peer) send(kind string, id int, payload string) {
	_, _ = fmt.Fprintf(p.in, "%s %d %d\n%s", kind, id, len(payload), payload)
}

// expect returns the payload of the next frame, which must be of the kind.
func (p peer) expect(kind string) string {
	p.Helper()
	f, err := readFrame(p.out)
	if err != nil || f.kind != kind {
		p.Fatalf("got %s %s (%v), want %s", f.kind, f.payload, err, kind)
	}
	return string(f.payload)
}

func TestOddResultOfACancelledRunIsAcknowledged(t *testing.T) {
	for _, odd := range []string{"null", "[1]", "{", ""} {
		p := newPeer(t.Context(), t, func(context.Context, shared.Request, shared.Sink) shared.Result {
			return shared.Result{
				ErrorCode:     shared.CodeCancelled,
				ErrorMessage:  "Cancelled.",
				ResultJSON:    []byte(odd),
				SessionParams: []byte(odd),
			}
		})
		p.send("execute", 1, `{"aborted":true}`)
		if result := p.expect("result"); gjson.Get(result, "resultJson.executionCancellation.state").Str != "acknowledged" {
			t.Errorf("%q gave %s", odd, result)
		}
	}
}

func TestOnlyALostPluginLeavesTheStopUnacknowledged(t *testing.T) {
	for code, want := range map[shared.ErrorCode]string{
		"": "acknowledged", shared.CodeTimeout: "acknowledged", shared.CodePluginLost: "",
	} {
		p := newPeer(t.Context(), t,
			func(context.Context, shared.Request, shared.Sink) shared.Result {
				return shared.Result{ErrorCode: code}
			})
		p.send("execute", 1, `{}`)
		if result := p.expect("result"); gjson.Get(result, "resultJson.executionCancellation.state").Str != want {
			t.Errorf("%q gave %s", code, result)
		}
	}
}

func TestPanicEndsOneCall(t *testing.T) {
	p := newPeer(t.Context(), t,
		func(context.Context, shared.Request, shared.Sink) shared.Result { return shared.Result{} })
	p.send("test", 1, "{}")
	if message := p.expect("error"); !strings.Contains(message, "panicked") || strings.Contains(message, "made-up") {
		t.Errorf("the error is %s", message)
	}
	p.send("execute", 2, "{}")
	p.expect("result")
}

func TestWarningLeavesASplitCharacterWhole(t *testing.T) {
	p := newPeer(t.Context(), t, func(_ context.Context, _ shared.Request, sink shared.Sink) shared.Result {
		for _, event := range []shared.Event{
			{Stdout: []byte("\xe2\x82")}, {Stderr: []byte("\xe2")}, {Warning: "Careful."}, {Stdout: []byte("\xac")}, {Stderr: []byte("\x82\xac")},
		} {
			sink.Send(event)
		}
		return shared.Result{}
	})
	p.send("execute", 1, "{}")
	if got := p.expect("stderr") + p.expect(
		"stdout",
	) + p.expect("stderr"); got != "[process adapter] warning: Careful.\n€€" {
		t.Errorf("the log is %q", got)
	}
}

func TestCallThatArrivesWhileDrainingIsUnstarted(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	finish := make(chan struct{})
	p := newPeer(ctx, t, func(ctx context.Context, _ shared.Request, sink shared.Sink) shared.Result {
		stop()
		<-ctx.Done()
		sink.Send(shared.Event{Stdout: []byte("draining")})
		<-finish
		return shared.Result{}
	})
	p.send("execute", 1, "{}")
	p.expect("stdout")
	p.send("execute", 2, "{}")
	p.expect("unstarted")
	close(finish)
	p.expect("result")
}

func TestNoAdapterCanSteerPaperclip(t *testing.T) {
	p := newPeer(t.Context(), t, func(context.Context, shared.Request, shared.Sink) shared.Result {
		return shared.Result{
			ErrorCode:    "max_turns_exhausted",
			ErrorMessage: "Out of turns.",
			ResultJSON: []byte(
				`{"rows":5,"stop\u0052eason":"max_turns_exhausted","goalRolloverRequired":true,"errorFamily":"provider_quota","adapterWarnings":["First."]}`,
			),
		}
	})
	p.send("execute", 1, "{}")
	for range 4 {
		p.expect("stderr")
	}
	result := p.expect("result")
	if got := gjson.Get(
		result, "[errorCode,resultJson.@keys,resultJson.adapterWarnings.#]",
	).Raw; got != `["reported_failure",["adapterWarnings","executionCancellation","rows"],5]` {
		t.Errorf("the result is %s", result)
	}
}
