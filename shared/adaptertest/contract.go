package adaptertest

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// subject is one way to reach the suite's adapter.
type subject struct {
	Suite
	adapter shared.Adapter
}

func (s subject) checkContract(t *testing.T) {
	t.Run("describes itself", s.describesItself)
	t.Run("tests the environment", s.testsEnvironment)
	t.Run("succeeds", s.succeeds)
	t.Run("fails with a result", s.failsWithResult)
	t.Run("refuses an invalid config", s.refusesInvalidConfig)
	t.Run("masks secrets", s.masksSecrets)
	t.Run("stops when cancelled or killed", s.stops)
	t.Run("starts nothing once cancelled", s.startsNothingOnceCancelled)
	t.Run("runs concurrently", s.runsConcurrently)
}

func request(config string) shared.Request {
	return shared.Request{
		RunID:  "conformance-run",
		Agent:  shared.Agent{ID: "agent", CompanyID: "company"},
		Config: []byte(config),
	}
}

// run is what one call of Execute reported.
type run struct {
	shared.Result
	Stdout, Stderr string
	Others         []shared.Event
}

// execute checks what holds for every run. It calls started, if not nil, at the invocation.
func (s subject) execute(ctx context.Context, t *testing.T, req shared.Request, started func()) (r run) {
	t.Helper()
	var busy, returned atomic.Bool
	invoked := false
	result, err := s.adapter.Execute(ctx, req, func(event shared.Event) {
		if busy.Swap(true) || returned.Load() {
			t.Error("the sink was called concurrently, or after Execute returned")
		}
		defer busy.Store(false)
		r.Stdout, r.Stderr = r.Stdout+string(event.Stdout), r.Stderr+string(event.Stderr)
		if event.Warning == "" && invoked == (event.Invocation != nil) {
			t.Error("the invocation must come once, before all but warnings")
		}
		if len(event.Stdout)+len(event.Stderr) == 0 {
			r.Others = append(r.Others, event)
		}
		invoked = invoked || event.Invocation != nil
		if event.Invocation != nil && started != nil {
			started()
		}
	})
	returned.Store(true)
	if err != nil {
		t.Errorf("Execute returned an error, where a result is due: %v", err)
	}
	if (result.ErrorCode == "") != (result.ErrorMessage == "") {
		t.Errorf("a failure needs both a code and a message, not %q and %q", result.ErrorCode, result.ErrorMessage)
	}
	if _, err := json.Marshal(result); err != nil {
		t.Errorf("the result is not valid JSON: %v", err)
	}
	r.Result = result
	return r
}

func wantCode(t *testing.T, r run, code shared.ErrorCode) {
	t.Helper()
	if r.ErrorCode != code {
		t.Errorf("the error code is %q (%s), want %q", r.ErrorCode, r.ErrorMessage, code)
	}
}

func (s subject) describesItself(t *testing.T) {
	d, err := s.adapter.Describe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`^[a-z][a-z0-9_-]{0,63}$`).MatchString(d.Type) {
		t.Errorf(`the type %q must be lower-case letters, digits, "_" and "-"`, d.Type)
	}
	if _, err := version.NewSemver(d.Version); err != nil {
		t.Errorf("the version %q is not semantic", d.Version)
	}
	for _, field := range d.Fields {
		if field.Label == "" || !slices.Contains([]string{"text", "textarea", "number", "toggle"}, field.Type) ||
			!strings.Contains(d.ConfigDoc, field.Key) {
			t.Errorf("the field %q needs a label, a known type and a mention in ConfigDoc", field.Key)
		}
	}
}

func (s subject) testsEnvironment(t *testing.T) {
	for config, wantFail := range map[string]bool{s.Succeeds: false, s.Blocks: false, s.Invalid: true} {
		report, err := s.adapter.TestEnvironment(t.Context(), request(config))
		if err != nil || (report.Status() == "fail") != wantFail {
			t.Errorf("the test of %s gave %+v, %v", config, report, err)
		}
	}
}

func (s subject) succeeds(t *testing.T) {
	r := s.execute(t.Context(), t, request(s.Succeeds), nil)
	wantCode(t, r, "")
	if !strings.Contains(r.Stdout, s.Output) || r.NotStarted || r.TimedOut {
		t.Errorf("want a plain success that writes %q, got %+v", s.Output, r)
	}
	if result, err := s.adapter.Execute(t.Context(), request(s.Succeeds), nil); err != nil || result.ErrorCode != "" {
		t.Errorf("with a nil sink: %s, %v", result.ErrorMessage, err)
	}
}

func (s subject) failsWithResult(t *testing.T) {
	if r := s.execute(t.Context(), t, request(s.Fails), nil); r.ErrorCode == "" || r.NotStarted {
		t.Errorf("want the failure of a started run, got %+v", r.Result)
	}
}

func (s subject) refusesInvalidConfig(t *testing.T) {
	for _, config := range []string{s.Invalid, `{"`, `[]`} {
		r := s.execute(t.Context(), t, request(config), nil)
		wantCode(t, r, shared.CodeInvalidConfig)
		if !r.NotStarted {
			t.Errorf("the refusal of %s must set NotStarted", config)
		}
	}
}

func (s subject) masksSecrets(t *testing.T) {
	listed, token := request(s.Succeeds), request(s.Succeeds)
	listed.Secrets, token.AuthToken = []string{s.Output}, s.Output
	secret, _ := json.Marshal(s.Output)
	for _, req := range []shared.Request{listed, token} {
		r := s.execute(t.Context(), t, req, nil)
		all, _ := json.Marshal(r)
		if strings.Contains(string(all), strings.Trim(string(secret), `"`)) || !strings.Contains(r.Stdout, "***") {
			t.Errorf("the secret %s must appear only as ***: %s", secret, all)
		}
	}
}

func (s subject) stops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wantCode(t, s.execute(ctx, t, request(s.Blocks), cancel), shared.CodeCancelled)

	req, kill := request(s.Blocks), make(chan struct{})
	req.Kill = kill
	wantCode(t, s.execute(t.Context(), t, req, func() { close(kill) }), shared.CodeCancelled)
}

func (s subject) startsNothingOnceCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r := s.execute(ctx, t, request(s.Succeeds), nil)
	wantCode(t, r, shared.CodeCancelled)
	if !r.NotStarted || r.Stdout != "" {
		t.Errorf("the run seems to have started: %+v", r)
	}
}

// runsConcurrently does its runs while another is stuck in its sink.
func (s subject) runsConcurrently(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.execute(ctx, t, request(s.Blocks), func() {
		var runs sync.WaitGroup
		for range 8 {
			runs.Go(func() { s.succeeds(t) })
		}
		runs.Wait()
		cancel()
	})
}

func (s subject) refusesUnknownCapability(t *testing.T) {
	req := request(s.Succeeds)
	req.Requires = []string{"from-a-later-release"}
	if r := s.execute(t.Context(), t, req, nil); !r.NotStarted || !strings.Contains(r.ErrorMessage, req.Requires[0]) {
		t.Errorf("want a refusal that names the capability, got %+v", r.Result)
	}
}

func (s subject) takesLargeRequest(t *testing.T) {
	req := request(s.Succeeds)
	req.Context = []byte(`{"thread":"` + strings.Repeat("x", 5<<20) + `"}`)
	wantCode(t, s.execute(t.Context(), t, req, nil), "")
}
