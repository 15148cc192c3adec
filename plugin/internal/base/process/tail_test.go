package process

import (
	"testing"

	"pgregory.net/rapid"
)

func TestTailKeepsTheLastBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kept := Tail{Limit: rapid.IntRange(1, 20).Draw(t, "limit")}
		var all []byte
		for _, data := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "writes") {
			_, _ = kept.Write(data)
			all = append(all, data...)
		}
		n := rapid.IntRange(0, kept.Limit).Draw(t, "n")
		if got, cut := kept.Last(n); string(got) != string(all[max(0, len(all)-n):]) || cut != (len(all) > n) {
			t.Fatalf("last(%d) of %v is %v, %v", n, all, got, cut)
		}
	})
}
