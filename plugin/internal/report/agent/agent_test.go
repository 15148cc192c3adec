package agent

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
)

// The files in testdata are what the real CLIs printed against a mock model. CONTRIBUTING.md says how to record them.
func recording(name string) []byte {
	data, _ := os.ReadFile("testdata/" + name + ".out")
	return data
}

func describe(pieces ...[]byte) string {
	r := NewReader(nil)
	scanner := scan.JSON{Take: r.Take, Marks: Marks, Keeps: func(string) bool { return false }}
	for _, piece := range pieces {
		scanner.Write(piece)
	}
	scanner.Close()
	got := r.Finish(End{Variable: func(string) string { return "" }})
	if got == nil {
		return ""
	}
	bill := got.Bill.Total()
	return fmt.Sprintf("%s %s | %s | %s | %d %d %d $%.3f", got.Provider, got.Model, got.Answer, got.Failure.Message,
		bill.Input, bill.Cached, bill.Output, bill.CostUSD)
}

func TestRecordings(t *testing.T) {
	for name, want := range map[string]string{
		"claude-task":        "anthropic claude-sonnet-4-6 | There are 8 orders. |  | 90000 150000 6000 $0.405",
		"claude-json":        "anthropic claude-sonnet-4-6 | There are 8 orders. |  | 60000 100000 4000 $0.270",
		"codex-task":         "openai  | There are 8 orders. |  | 90000 150000 6000 $0.000",
		"codex-cancelled":    "openai  | Once more. |  | 0 0 0 $0.000",
		"gemini-task":        "google gemini-2.5-pro | There are 8 orders. |  | 90000 150000 6000 $0.000",
		"gemini-json":        "google gemini-2.5-pro | There are 8 orders. |  | 60000 100000 4000 $0.000",
		"opencode-task":      "  | There are 8 orders. |  | 90000 150000 6000 $0.405",
		"opencode-cancelled": "  | Once more. |  | 60000 100000 4000 $0.270",
	} {
		if got := describe(recording(name)); got != want {
			t.Errorf("%s\n got %q\nwant %q", name, got, want)
		}
	}
}

// These are model-written, from the makers' published types.
func TestReplies(t *testing.T) {
	const chat = `{"id":"%s","object":"chat.completion","model":"m","choices":[{"message":{"content":"Done."}}],"usage":{"prompt_tokens":40,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":3}}}`
	for stdout, want := range map[string]string{
		fmt.Sprintf(chat+"\n"+chat+chat, "a", "b", "a"): "openai m | Done. |  | 74 6 14 $0.000",
		strings.Repeat("{\n  \"type\": \"message\",\n  \"content\": [\n\t{\"type\": \"text\", \"text\": \"Done.\"}],\n  \"usage\": {\"input_tokens\": 4, \"cache_read_input_tokens\": 3}\n}", 2):   "anthropic  | Done. |  | 8 6 0 $0.000",
		`{"object":"response","output":[{"type":"reasoning"},{"type":"message","content":[{"text":"Do"},{"text":"ne."}]}],"usage":{"input_tokens":40,"input_tokens_details":{"cached_tokens":3}}}`: "openai  | Done. |  | 37 3 0 $0.000",
		`{"object":"response","status":"failed","error":{"code":"server_error","message":"It broke."},"output":[],"usage":null}`:                                                                   "openai  |  | It broke. | 0 0 0 $0.000",
		`{"error":{"message":"Bad key.","type":"invalid_request_error","param":null,"code":"invalid_api_key"}}`:                                                                                    "openai  |  | Bad key. | 0 0 0 $0.000",
		`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`:                                                                                                              "anthropic  |  | Overloaded | 0 0 0 $0.000",
		`{"type":"result","subtype":"error_max_turns","is_error":false,"total_cost_usd":1.5}`:                                                                                                      "anthropic  |  | error_max_turns | 0 0 0 $1.500",

		`{"model":"m","created_at":"t","response":"Done.","done":true,"prompt_eval_count":26,"eval_count":9}`: "ollama m | Done. |  | 26 0 9 $0.000",
		`{"model":"m","created_at":"t","message":{"content":"Do"},"done":false}` + "\n" +
			`{"model":"m","created_at":"t","message":{"content":"ne."},"done":true,"eval_count":9}`: "ollama m | Done. |  | 0 0 9 $0.000",
		`{"model":"m","created_at":"t","done":true}`:                  "",
		`{"error":{"type":"ValidationError","message":"Just data."}}`: "",
		`{"type":"result","result":"Just data."}`:                     "",
		`{"type":"error","message":"Just data."}`:                     "",
		`{"type":"user","session_id":"web-7","name":"Just data."}`:    "",
		`{"response":"Just data.","stats":{"rows":5}}`:                "",
		fmt.Sprintf("["+chat+"]", "a"):                                "",
		fmt.Sprintf("log "+chat, "a"):                                 "",
	} {
		if got := describe([]byte("starting\n" + stdout + "\nbye\n")); got != want {
			t.Errorf("%s\n got %q\nwant %q", stdout, got, want)
		}
	}
}

func TestPiecesAndLogsChangeNothing(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.out")
	noise := rapid.SliceOfN(rapid.SampledFrom([]string{
		"plain\n", "{\n", "{oops\n", "a {\"type\":1}\n", "50%\r", "[{\n", "}\n", `{"level":"info","type":"x"}` + "\r\n",
	}), 0, 5)
	rapid.Check(t, func(t *rapid.T) {
		whole, _ := os.ReadFile(rapid.SampledFrom(files).Draw(t, "file"))
		stdout := slices.Concat([]byte(strings.Join(noise.Draw(t, "before"), "")), whole,
			[]byte("\n"+strings.Join(noise.Draw(t, "after"), "")))
		if rapid.Bool().Draw(t, "crlf") {
			stdout = bytes.ReplaceAll(stdout, []byte("\n"), []byte("\r\n"))
		}
		if got, want := describe(slices.Collect(slices.Chunk(stdout, rapid.IntRange(1, 300).Draw(t, "size")))...), describe(
			whole,
		); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestALongStreamLosesNothing(t *testing.T) {
	long := slices.Collect(
		slices.Chunk([]byte(`{"type":"x","output":"`+strings.Repeat("a", (16<<20)+1<<20)+"\"}\n"), 1<<20))
	for _, name := range []string{"codex-task", "gemini-task"} {
		first, rest, _ := bytes.Cut(recording(name), []byte("\n"))
		if got, want := describe(slices.Concat([][]byte{first, {'\n'}}, long, [][]byte{rest})...), describe(
			recording(name),
		); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	events := bytes.Join(bytes.Split(bytes.TrimSpace(recording("claude-task")), []byte("\n")), []byte(","))
	array := "[" + strings.Repeat(`{"session_id":"","output":"`+strings.Repeat("a", 1<<20)+`"},`, 17) + string(
		events) + "]\n"
	if got, want := describe(slices.Collect(slices.Chunk([]byte(array), 1<<16))...), describe(
		recording("claude-task"),
	); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPlansResetIsRead(t *testing.T) {
	now := time.Date(2030, 1, 8, 9, 0, 0, 0, time.UTC)
	for message, want := range map[string]string{"Try again at 3:45 PM.": "2030-01-08 15:46:00", "or try again at Feb 2nd, 2030 9:05 AM.": "2030-02-02 09:06:00", "Try again later.": "0001-01-01 00:00:00"} {
		if got := clockTimeIn(message, now).Format(time.DateTime); got != want {
			t.Errorf("%s gave %s", message, got)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, name := range []string{"claude-json", "codex-task", "gemini-task", "gemini-json", "opencode-429"} {
		f.Add(recording(name), 7)
	}
	f.Fuzz(func(t *testing.T, stdout []byte, size int) {
		if got, want := describe(slices.Collect(slices.Chunk(stdout, max(size, 1)))...), describe(stdout); got != want {
			t.Fatalf("in pieces it is %q, and whole %q", got, want)
		}
	})
}
