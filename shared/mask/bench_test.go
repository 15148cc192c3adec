package mask_test

import (
	"bytes"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// Every run has a token to mask, so this is what all output costs.
func BenchmarkLogLines(b *testing.B) {
	stream := mask.New("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtYWRlLXVwIn0.q7Zr4mXk2Lw9Vt5Hs8Nc3Bd6Fg1Jp0Ya-Ue_Ko4Ri7T").Stream()
	piece := bytes.Repeat([]byte("2030-01-31T09:00:00Z INFO loaded batch 4711 into warehouse.orders in 12 ms\n"), 874)
	b.SetBytes(int64(len(piece)))
	for b.Loop() {
		stream.Next(piece)
	}
}
