package transport

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// filled returns a value with something different in every field, so that a field added later cannot be forgotten.
func filled[T any]() (value T) {
	next := 0
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		next++
		if v.Type() == reflect.TypeFor[*os.File]() { // StdinFile crosses through a socket of its own.
			return
		}
		switch v.Kind() {
		case reflect.String:
			v.SetString(fmt.Sprint(next))
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case reflect.Map:
			v.Set(reflect.ValueOf(map[string]string{"key": fmt.Sprint(next)}))
		case reflect.Struct:
			if v.Type() == reflect.TypeFor[time.Time]() {
				v.Set(reflect.ValueOf(time.Unix(int64(next), 1)))
				return
			}
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		case reflect.Chan, reflect.Interface: // Kill and Stdin cross as messages of their own.
		default:
			v.Set(reflect.ValueOf(next).Convert(v.Type()))
		}
	}
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func overWire[M proto.Message](t *testing.T, message M) M {
	t.Helper()
	data, err := proto.Marshal(message)
	received := message.ProtoReflect().New().Interface().(M)
	if err != nil || proto.Unmarshal(data, received) != nil {
		t.Fatalf("%v cannot cross the wire: %v", message, err)
	}
	return received
}

func same(t *testing.T, sent, received any) {
	t.Helper()
	if diff := cmp.Diff(sent, received, cmp.Comparer(bytes.Equal)); diff != "" {
		t.Errorf("-sent +received:\n%s", diff)
	}
}

func TestEveryFieldCrossesTheWire(t *testing.T) {
	description, report, req, result := filled[shared.Description](), filled[shared.Report](), filled[shared.Request](),
		filled[shared.Result]()
	same(t, description, decodeDescription(overWire(t, encodeDescription(description))))
	same(t, report, decodeReport(overWire(t, encodeReport(report))))
	same(t, req, decodeRequest(overWire(t, encodeRequest(req))))
	same(t, result, decodeResult(overWire(t, encodeResult(result)).GetResult()))

	all := filled[shared.Event]()
	var received []shared.Event
	var events eventDecoder
	all.Attachment.Data = bytes.Repeat([]byte("abc"), maxOutputBytes)
	sendEvent(all, func(m *pb.ExecuteResponse) {
		if event, complete := events.decode(overWire(t, m)); complete {
			received = append(received, event)
		}
	})
	same(t, []shared.Event{
		{Invocation: all.Invocation},
		{Spawned: all.Spawned},
		{Stdout: all.Stdout},
		{Stderr: all.Stderr},
		{Warning: all.Warning},
		{Progress: all.Progress}, {Link: all.Link},
		{Attachment: all.Attachment},
	}, received)
}

func TestInvalidUTF8CrossesTheWire(t *testing.T) {
	req := shared.Request{BaseDir: "/caf\xe9", HostEnv: []string{"A=\xff"}, Secrets: []string{"\xfe"}}
	same(t, req, decodeRequest(overWire(t, encodeRequest(req))))
	same(t, "caf\uFFFD", overWire(t, encodeResult(shared.Result{ErrorMessage: "caf\xe9"})).GetResult().GetErrorMessage())
}
