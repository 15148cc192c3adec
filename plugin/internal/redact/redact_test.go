package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"pgregory.net/rapid"
)

func TestText(t *testing.T) {
	m := New([]string{"abcdefgh", "efghijkl", "short", "first line\r\n  second line\n", "one\ntwo", ""})
	for text, want := range map[string]string{
		"a abcdefgh b":            "a *** b",
		"abcdefghabcdefgh":        "******",
		"abcdefghijkl":            "***",
		"abcdefg short":           "abcdefg short",
		"first line\nsecond line": "***\n***",
		"one\ntwo, one":           "***, one",
	} {
		if got := m.Text(text); got != want {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestEncodingsOfRealTools(t *testing.T) {
	secret := `made up/é😀+"<q>"&~*(x)?` + strings.Repeat("-long", 12)
	m := New([]string{secret})
	quoted, _ := json.Marshal(secret)
	encodings := []string{url.QueryEscape(secret), url.PathEscape(secret), string(quoted), base64.RawURLEncoding.EncodeToString([]byte(secret))}
	output, err := exec.Command("sh", "-c", `set -e; printf %s "$0" | base64; echo "$0" | base64
		python3 -c 'import json, sys, urllib.parse as u; s = sys.argv[1]; print(json.dumps(s), json.dumps(s, ensure_ascii=False), u.quote(s), u.quote_plus(s))' "$0"
		node -e 's = process.argv[1]; console.log(JSON.stringify(s), encodeURIComponent(s), encodeURI(s), new URLSearchParams({ "": s }) + "")' "$0"`, secret).Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, encoded := range append(encodings, string(output)) {
		if masked := m.Text(encoded); strings.Trim(masked, "*\"= \n") != "" {
			t.Errorf("%q became %q", encoded, masked)
		}
	}
	for _, prefix := range []string{"u:", "us:", "use:"} {
		if masked := m.Text(base64.StdEncoding.EncodeToString([]byte(prefix + secret + "!"))); len(masked) > 14 {
			t.Errorf("base64 after %q became %q", prefix, masked)
		}
	}
}

func TestQuotedForms(t *testing.T) {
	for _, secret := range []string{"made-up\u200bvalue", "made-up\x01value", "made-up'value", "made-up$value", "made-up 'value"} {
		shown := fmt.Sprintf("%q %s", secret, shellquote.Join(secret))
		if !strings.ContainsAny(secret, "\u200b\x01") {
			traced, err := exec.Command("bash", "-xc", `: "$0"`, secret).CombinedOutput()
			if err != nil {
				t.Fatal(err)
			}
			shown += string(traced)
		}
		if masked := New([]string{secret}).Text(shown); strings.Contains(masked, "made-up") || strings.Contains(masked, "value") {
			t.Errorf("%s became %s", shown, masked)
		}
	}
}

func TestStreamHoldsBackOnlyTheStartOfASecret(t *testing.T) {
	stream := New([]string{"made-up-value"}).Stream()
	for _, step := range [][2]string{{"Continue? ", "Continue? "}, {"it is made", "it is "}, {"-up!", "made-up!"}, {"made-up-value", "***"}} {
		if got := string(stream.Next([]byte(step[0]))); got != step[1] {
			t.Errorf("Next(%q) = %q, want %q", step[0], got, step[1])
		}
	}
}

func TestJSONStaysValid(t *testing.T) {
	masked, err := New([]string{`a"b\cdef`, "123456", `":true`}).JSON([]byte(`{"k":["a\"b\\cdef",1234567],"b":true}`))
	if want := `{"b":true,"k":["***","***7"]}`; string(masked) != want || err != nil {
		t.Errorf("JSON = %s, %v; want %s", masked, err, want)
	}
}

// plainly masks text by trying every pattern at every position.
func plainly(patterns []string, text string) string {
	var out strings.Builder
	covered := 0
	for i := range len(text) {
		fresh := i >= covered
		for _, pattern := range patterns {
			if strings.HasPrefix(text[i:], pattern) {
				covered = max(covered, i+len(pattern))
			}
		}
		if fresh && covered > i {
			out.WriteString(Mask)
		} else if fresh {
			out.WriteByte(text[i])
		}
	}
	return out.String()
}

func checkChunked(t interface{ Fatalf(string, ...any) }, secrets []string, text string, size func(left int) int) {
	m := New(secrets)
	stream := m.Stream()
	var got []byte
	for rest := []byte(text); len(rest) > 0; {
		n := size(len(rest))
		got, rest = append(got, stream.Next(rest[:n])...), rest[n:]
	}
	got = append(got, stream.Flush()...)
	if want := plainly(m.patterns, text); string(got) != want || m.Text(text) != want {
		t.Fatalf("streamed %q, whole %q, want %q", got, m.Text(text), want)
	}
}

func TestAnyChunkingGivesTheSameText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{6,20}`), 1, 4).Draw(t, "secrets")
		pieces := rapid.SliceOf(rapid.OneOf(rapid.SampledFrom(secrets), rapid.StringMatching(`[ab\n]{0,8}`))).Draw(t, "pieces")
		checkChunked(t, secrets, strings.Join(pieces, ""), func(left int) int { return rapid.IntRange(1, left).Draw(t, "size") })
	})
}

func FuzzStream(f *testing.F) {
	f.Add("made-up-value", "aaaaaa", "x made-up-value bWFkZS11cC12YWx1ZQ== aaaaaaaa", uint8(3))
	f.Add("line one\nline two", `"q/é\xff"`, "line two\n%22q%2F", uint8(0))
	f.Fuzz(func(t *testing.T, first, second, text string, size uint8) {
		checkChunked(t, []string{first, second}, text+first+text, func(left int) int { return min(left, int(size)+1) })
	})
}
