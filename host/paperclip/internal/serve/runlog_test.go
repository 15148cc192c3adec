package serve

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
)

func TestAnyChunkingGivesTheSameStorableText(t *testing.T) {
	pieces := rapid.SampledFrom(
		[]string{"a", "€", "😀", "\x00", "\xff", "\xe2\x82", "\xed\xa0\x80", strings.Repeat("é€", 20000)})
	rapid.Check(t, func(t *rapid.T) {
		whole := strings.Join(rapid.SliceOfN(pieces, 0, 10).Draw(t, "pieces"), "")
		var got strings.Builder
		stream := textStream{emit: func(chunk []byte) {
			if len(chunk) > maxChunkBytes || strings.ToValidUTF8(string(chunk), "") != string(chunk) {
				t.Fatalf("a chunk of %d bytes is too long, or cut inside a character", len(chunk))
			}
			got.Write(chunk)
		}}
		for rest := []byte(whole); len(rest) > 0; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "size")
			stream.write(rest[:n:n])
			rest = rest[n:]
		}
		stream.flush()
		if got.String() != strings.ReplaceAll(string([]rune(whole)), "\x00", "\uFFFD") {
			t.Fatalf("%.80q became %.80q", whole, got.String())
		}
	})
}

func TestStorableJSON(t *testing.T) {
	got, err := client.StorableJSON(
		json.RawMessage(`{"a\u0000":["\ud800","\ud83d\ude00","\\u0000",12345678901234567890]}`))
	if want := "{\"a\uFFFD\":[\"\uFFFD\",\"😀\",\"\\\\u0000\",12345678901234567890]}"; string(got) != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
