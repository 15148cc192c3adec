package mask

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// leaky puts the request's token into every text that an adapter can report.
type leaky struct{ shared.Adapter }

func fillTexts[T any](secret string) (value T) {
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch {
		case v.Type() == reflect.TypeFor[json.RawMessage]():
			v.SetBytes(fmt.Appendf(nil, "{%q:%[1]q}", secret))
		case v.Type() == reflect.TypeFor[[]byte]():
			v.SetBytes([]byte(secret))
		case v.Type() == reflect.TypeFor[map[string]string]():
			v.Set(reflect.ValueOf(map[string]string{secret: secret}))
		case v.Type() == reflect.TypeFor[time.Time](),
			v.Type() == reflect.TypeFor[shared.ErrorCode](),
			v.Type() == reflect.TypeFor[shared.Level]():
		case v.Kind() == reflect.String:
			v.SetString(secret)
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		}
	}
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func (leaky) TestEnvironment(_ context.Context, req shared.Request) (shared.Report, error) {
	return shared.Report{Checks: []shared.Check{{Message: req.AuthToken, Hint: req.AuthToken}}}, errors.New(req.AuthToken)
}

func (leaky) Execute(_ context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	sink.Send(fillTexts[shared.Event](req.AuthToken))
	for _, piece := range []string{req.AuthToken[:3], req.AuthToken[3:], " made"} {
		sink.Send(shared.Event{Stdout: []byte(piece)})
	}
	return fillTexts[shared.Result](req.AuthToken), fmt.Errorf("%w: %s", io.EOF, req.AuthToken)
}

func TestAdapterMasksEveryField(t *testing.T) {
	adapter, req := Adapter(leaky{}), shared.Request{AuthToken: "made-up-token"}
	var stdout string
	var events []shared.Event
	result, err := adapter.Execute(t.Context(), req, func(event shared.Event) {
		stdout += string(event.Stdout)
		event.Warning += string(event.Stderr)
		events = append(events, event)
	})
	report, testErr := adapter.TestEnvironment(t.Context(), req)
	all, _ := json.Marshal([]any{result, events, report, err.Error(), testErr.Error()})
	if bytes.Contains(all, []byte("made-up")) || !bytes.Contains(all, []byte("sessionParams held a secret")) ||
		stdout != "****** made" ||
		!errors.Is(err, io.EOF) {
		t.Errorf("the stdout is %q, and the rest: %s", stdout, all)
	}
}
