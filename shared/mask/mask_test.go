package mask

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"pgregory.net/rapid"
)

func TestText(t *testing.T) {
	m := New("abcdefgh", "efghijkl", "short", "first line\r\n  second line\n", "one\ntwo", "")
	for text, want := range map[string]string{
		"a abcdefgh b":            "a *** b",
		"abcdefghabcdefgh":        "******",
		"abcdefghijkl":            "***",
		"abcdefg short shorter":   "abcdefg *** shorter",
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
	m := New(secret)
	quoted, _ := json.Marshal(secret)
	encodings := []string{
		url.QueryEscape(secret),
		url.PathEscape(secret),
		string(quoted),
		base64.RawURLEncoding.EncodeToString([]byte(secret)),
	}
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
		if masked := New(secret).Text(shown); strings.Contains(masked, "made-up") || strings.Contains(masked, "value") {
			t.Errorf("%s became %s", shown, masked)
		}
	}
}

func TestStreamHoldsBackOnlyTheStartOfASecret(t *testing.T) {
	stream := New("made-up-value").Stream()
	for _, step := range [][2]string{{"Continue? ", "Continue? "}, {"it is made", "it is "}, {"-up!", "made-up!"}, {"made-up-value", "***"}} {
		if got := string(stream.Next([]byte(step[0]))); got != step[1] {
			t.Errorf("Next(%q) = %q, want %q", step[0], got, step[1])
		}
	}
}

func TestShellQuoting(t *testing.T) {
	for _, secret := range []string{"made-up 'a' $b `c` \"d\" \\e!value", "made-up,(x)*;value", "made-up\té\x01value"} {
		output, err := exec.Command("bash", "-c", `export S=$0; printf '%q\n' "$S"; LC_ALL=C printf '%q\n' "$S"; declare -p S; echo "${S@Q}"
			set | grep ^S=; sh -c 'export -p' | grep ' S='; python3 -c 'import os, shlex; s = os.environ["S"]; print(shlex.quote(s), repr(s))'`, secret).
			Output()
		if masked := New(secret).Text(string(output)); err != nil || strings.Contains(masked, "made-up") ||
			strings.Contains(masked, "value") {
			t.Errorf("%q became %s (%v)", secret, masked, err)
		}
	}
}

func TestSecretIsFoundThroughGapsInAnyChunking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[G-Z][g-z0-9]{11,90}`).Draw(t, "secret")
		var text string
		if rapid.Bool().Draw(t, "coloured") {
			at := rapid.IntRange(1, len(secret)-1).Draw(t, "at")
			text = "a " + secret[:at] + rapid.SampledFrom([]string{"\x1b[0m", "\x1b[01;31m\x1b[K", "\x1b[38;5;208m", "\x1b(B\x1b[m"}).
				Draw(t, "code") +
				secret[at:] + " b"
		} else {
			encoded := base64.StdEncoding.EncodeToString(
				[]byte(rapid.StringMatching(`[a-f:]{0,100}`).Draw(t, "before") + secret + "!?"))
			lineBreak := rapid.SampledFrom([]string{"\n", "\r\n", "\n    ", `\n`}).Draw(t, "break")
			for line := range slices.Chunk([]byte(encoded), rapid.SampledFrom([]int{32, 60, 64, 76}).Draw(t, "width")) {
				text += string(line) + lineBreak
			}
		}
		m := New(secret)
		stream := m.Stream()
		var got []byte
		for rest := []byte(text); len(rest) > 0; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "size")
			got, rest = append(got, stream.Next(rest[:n])...), rest[n:]
		}
		got = append(got, stream.Flush()...)
		if whole := m.Text(text); string(got) != whole || len(text)-len(whole) < len(secret)-len(Mark)*4 {
			t.Fatalf("%q became %q in pieces, and %q whole", text, got, whole)
		}
	})
}

func TestStreamHoldsBackNoOrdinaryLine(t *testing.T) {
	stream := New("a-made-up-value", "s-made-up-value").Stream()
	for _, line := range []string{"commit 73b2f67c0ffee0ddba11ad0123456789abcdef0a\n", "/var/lib/postgresql/data\n", "\x1b[32mok\x1b[0m\n"} {
		if got := string(stream.Next([]byte(line))); got != line {
			t.Errorf("Next(%q) = %q", line, got)
		}
	}
}

func TestJSON(t *testing.T) {
	m := New(`a"b\cdef`, "123456",
		`":true`).WithGuesses(maps.All(map[string]string{"DB_PASS": "warehouse", "PIN_SECRET": "987654"}))
	for document, want := range map[string]string{
		`{"k": ["a\"b\\cdef",1234567], "b":true}`:           `{"k": ["***","***7"], "b":true}`,
		`{"123456": "\u0031\u00323456"}`:                    `{"***": "***"}`,
		`{"nested": "{\"k\": \"a\\\"b\\\\cdef\"}"}`:         `{"nested": "{\"k\": \"***\"}"}`,
		`{"warehouse" : [987654, "987654", "a warehouse"]}`: `{"warehouse" : [987654, "***", "a ***"]}`,
		`"123\u001b[0m456"`:                                 `"***"`,
		``:                                                  ``,
	} {
		if got := string(m.JSON([]byte(document))); got != want {
			t.Errorf("JSON(%s) = %s, want %s", document, got, want)
		}
	}
}

func TestJSONMasksALongString(t *testing.T) {
	text := strings.Repeat("made-up-value é😀\t\"<padding that has no escape>", 9000)
	document, _ := json.Marshal(text)
	var got string
	if err := json.Unmarshal(New("made-up-value").JSON(document), &got); err != nil ||
		got != strings.ReplaceAll(text, "made-up-value", Mark) {
		t.Errorf("got %.200q, %v", got, err)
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
			out.WriteString(Mark)
		} else if fresh {
			out.WriteByte(text[i])
		}
	}
	return out.String()
}

func checkChunked(t interface{ Fatalf(string, ...any) }, secrets []string, text string, size func(left int) int) {
	m := New(secrets...).Declared()
	stream := m.Stream()
	var got []byte
	for rest := []byte(text); len(rest) > 0; {
		n := size(len(rest))
		got, rest = append(got, stream.Next(rest[:n])...), rest[n:]
	}
	got = append(got, stream.Flush()...)
	want := plainly(m.index().patterns, text)
	if len(findGaps([]byte(text), 0, nil)) > 0 {
		want = m.Text(text)
	}
	if string(got) != want || m.Text(text) != want {
		t.Fatalf("streamed %q, whole %q, want %q", got, m.Text(text), want)
	}
}

func TestAnyChunkingGivesTheSameText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{6,20}`), 1, 4).Draw(t, "secrets")
		pieces := rapid.SliceOf(rapid.OneOf(rapid.SampledFrom(secrets), rapid.StringMatching(`[ab\n]{0,8}`))).
			Draw(t, "pieces")
		checkChunked(t, secrets, strings.Join(pieces, ""),
			func(left int) int { return rapid.IntRange(1, left).Draw(t, "size") })
	})
}

func FuzzStream(f *testing.F) {
	f.Add("made-up-value", "aaaaaa", "x made-up-value bWFkZS11cC12YWx1ZQ== aaaaaaaa", uint8(3))
	f.Add("line one\nline two", `"q/é\xff"`, "line two\n%22q%2F", uint8(0))
	f.Fuzz(func(t *testing.T, first, second, text string, size uint8) {
		document, _ := json.Marshal(map[string]any{text: []any{first + text, size}})
		if masked := New(first, second).JSON(document); !json.Valid(masked) {
			t.Fatalf("%s became %s", document, masked)
		}
		stream := New(first, second).Stream()
		for piece := range slices.Chunk([]byte(text+first+text), int(size)+1) {
			stream.Next(piece)
		}
		stream.Flush()
		checkChunked(t, []string{first, second}, text+first+text, func(left int) int { return min(left, int(size)+1) })
	})
}
