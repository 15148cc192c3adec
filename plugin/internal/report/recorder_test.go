package report

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

func TestAnyChunkingGivesTheSameOutputAndResult(t *testing.T) {
	options := Options{
		Version:        "1",
		Masker:         mask.New("made-up-€-value").Declared(),
		CaptureBytes:   40,
		SearchesStdout: true,
	}
	plan, outcome := spec.Resolved{}, spec.Outcome{Reason: spec.Exited, Status: &spec.Status{}}
	conclude := func(chunks [][]byte) string {
		var shown []byte
		r := NewRecorder(shared.Request{}, options, func(event shared.Event) { shown = append(shown, event.Stdout...) })
		r.NoteFiles(plan)
		for _, chunk := range chunks {
			r.Stdout(chunk)
		}
		r.ReadResult(plan, outcome)
		result, _ := json.Marshal(r.Conclude(t.Context(), plan, outcome))
		return string(shown) + string(result)
	}
	pieces := rapid.SampledFrom(
		[]string{"made-up-€-value", "made-up", "\n", "log ", "€", "\xff", `{"summary":"`, `"}`, `{"costUsd":1}`})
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
