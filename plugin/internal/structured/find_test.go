package structured

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/redact"
)

const result = `{"summary":"it"}`

var finds = map[string]string{
	result:                     result,
	"\uFEFF" + result + "\r\n": result,
	"50%\r" + result + " done": result,
	"{\"summary\":\"old\"}\n" + result + "\nend": result,
	result + "\n{\"level\":\"info\"}\n":          result,
	result + "\n{\"summary\":\"cut":              result,
	"say \"hi {\n{\"a\":\n" + result + "\n}}} x": "",
	"say \"hi { \\\n{oops\n" + result + "\n}":    result,
	"{\n  \"summary\": \"a } \\\" {\"\n}\nbye":   "{\n  \"summary\": \"a } \\\" {\"\n}",
	"log " + result:                   "",
	"[\n  " + result + "\n]":          "",
	"{\"rows\":[\n" + result + "\n]}": "",
	`{"data":` + result + `}`:         "",
	`{"Summary":"x"}`:                 "",
}

func TestFind(t *testing.T) {
	for stdout, want := range finds {
		if got := string(Find([]byte(stdout), false)); got != want {
			t.Errorf("Find(%q) = %q, want %q", stdout, got, want)
		}
	}
	if got := Find([]byte(result), true); got != nil {
		t.Errorf("the middle of a line was taken for its start: %s", got)
	}
}

// Trying each line as the start of an object would take hours on these.
func TestFindSurvivesHostileOutput(t *testing.T) {
	const n = SearchBytes / 10
	for _, noise := range []string{
		strings.Repeat("{\n", 5*n),
		strings.Repeat("{\"a\":[\n", n),
		strings.Repeat("{\"a\":[\n", n) + "x" + strings.Repeat("]}", n),
	} {
		if got := string(Find([]byte(result+"\n"+noise), false)); got != result {
			t.Errorf("after %.20q, found %.40q", noise, got)
		}
	}
}

func FuzzFind(f *testing.F) {
	for stdout := range finds {
		f.Add([]byte(stdout))
	}
	f.Add([]byte(`{"usage":{"inputTokens":1e3},"costUsd":0.5,"exitCode":-1,"resultJson":{"a":[null]},"sessionParams":{}}`))
	masker := redact.New([]string{"summary"})
	f.Fuzz(func(t *testing.T, stdout []byte) {
		if got := Find(append(bytes.Clone(stdout), "\n"+result...), false); string(got) != result {
			t.Fatalf("a result on the last line was missed for %q", got)
		}
		object := Find(stdout, false)
		if object == nil {
			return
		}
		report, err := Parse(object, masker)
		if err != nil {
			t.Fatalf("%q was found, but %v", object, err)
		}
		if _, err := json.Marshal(report); err != nil {
			t.Fatal(err)
		}
	})
}
