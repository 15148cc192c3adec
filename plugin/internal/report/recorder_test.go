package report

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestAnyChunkingGivesTheSameOutputAndResult(t *testing.T) {
	in := resolve.Parse(shared.Request{
		Config: []byte(`{"command":"true","captureBytes":40,"env":{"A_KEY":"made-up-€-value"}}`), BaseDir: t.TempDir(), AuthToken: "made-up-run-token",
	})
	plan := resolve.Resolve(in, resolve.Machine{})
	conclude := func(chunks [][]byte) string {
		var shown []byte
		r := NewRecorder("1", in, func(event shared.Event) { shown = append(shown, event.Stdout...) })
		r.NoteFiles(plan, nil, func() {})
		for _, chunk := range chunks {
			r.Observer(0).Stdout(chunk)
		}
		result, _ := json.Marshal(r.Conclude(t.Context(), plan, spec.Outcome{Reason: spec.Exited, Status: &spec.Status{}}, func() error { return nil }))
		return string(shown) + string(result)
	}
	pieces := rapid.SampledFrom([]string{"made-up-€-value", "made-up", "\n", "log ", "€", "\xff", `{"summary":"`, `"}`, `{"costUsd":1}`})
	rapid.Check(t, func(t *rapid.T) {
		whole := []byte(strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), ""))
		var chunks [][]byte
		for rest := whole; len(rest) > 0; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "size")
			chunks, rest = append(chunks, rest[:n]), rest[n:]
		}
		if cut, uncut := conclude(chunks), conclude([][]byte{whole}); cut != uncut {
			t.Fatalf("in chunks: %q\nwhole: %q", cut, uncut)
		}
	})
}

func TestTailKeepsTheLastBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kept := tail{limit: rapid.IntRange(1, 20).Draw(t, "limit")}
		var all []byte
		for _, data := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "writes") {
			kept.write(data)
			all = append(all, data...)
		}
		n := rapid.IntRange(0, kept.limit).Draw(t, "n")
		if got, cut := kept.last(n); string(got) != string(all[max(0, len(all)-n):]) || cut != (len(all) > n) {
			t.Fatalf("last(%d) of %v is %v, %v", n, all, got, cut)
		}
	})
}
