package task

import (
	"context"
	"fmt"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// foreign is an adapter of another type, which runs until it is cancelled.
type foreign struct {
	shared.Adapter
	requests []shared.Request
	doc      string
}

func (f *foreign) Describe(context.Context) (shared.Description, error) {
	return shared.Description{Type: "other", ConfigDoc: f.doc}, nil
}

func (f *foreign) Execute(ctx context.Context, req shared.Request, _ shared.Sink) (shared.Result, error) {
	f.requests = append(f.requests, req)
	if f.doc == "" {
		<-ctx.Done()
	}
	return shared.Result{ErrorCode: shared.CodeCancelled, ErrorMessage: "Cancelled."}, nil
}

func TestAnotherAdapterGetsOnlyItsOwnKeys(t *testing.T) {
	const config = `{"url":"u","typo":1,"timeoutSec":0.01,"safeToRepeat":true,"paperclipSkills":[],"env":{"PAPERCLIP_TMPDIR":"/t"}}`
	for doc, want := range map[string]string{
		"":                       `{"url":"u","typo":1} map[PAPERCLIP_TMPDIR:/t] timeout`,
		"`env` and `timeoutSec`": `{"url":"u","typo":1,"timeoutSec":0.01,"env":{"PAPERCLIP_TMPDIR":"/t"}} map[] cancelled`,
	} {
		adapter := &foreign{doc: doc}
		runner := newWorld(t.TempDir(), config).newRunner()
		runner.Adapter = adapter
		outcome := runner.Execute(t.Context(), t.Context(), shared.Request{Config: []byte(config)}, Observer{})
		if got := fmt.Sprintf("%s %v %s", adapter.requests[0].Config, adapter.requests[0].RunEnv,
			outcome.ErrorCode); got != want {
			t.Errorf("with the doc %q: %s", doc, got)
		}
	}
}
