package report

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

type noAgent struct{}

func (noAgent) IsActive() bool           { return false }
func (noAgent) Claims(gjson.Result) bool { return false }

// searchOutput feeds stdout in pieces of the size.
func searchOutput(stdout string, size int) found {
	finder := finder{Agent: noAgent{}}
	scanner := scan.JSON{Take: finder.Take, Keeps: isResultKey, Marks: keyParts}
	for piece := range slices.Chunk([]byte(stdout), size) {
		scanner.Write(piece)
	}
	scanner.Close()
	return finder.Found()
}

const pipeBytes = 64 << 10

func find(stdout string) string { return string(searchOutput(stdout, pipeBytes).Document) }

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

	"[\n{\"id\":1},\n" + result + "\n]":  "",
	"[\n" + result + "\n]":               "",
	"[{\"id\":1}\n,\n" + result + "]":    "",
	result + ",\n{\"id\":2}\n]":          "",
	"[\n{\"id\":1},\n" + result:          "",
	"[\n{\"id\":1}\n]\n" + result:        result,
	"loaded a, b,\n" + result + "\n[ok]": result,

	"\x1b[32m" + result + "\x1b[0m":                     result,
	"[===   \r\x1b[K" + result:                          result,
	"50%\x1b[2K\x1b[1G" + result:                        result,
	"\x1b]0;title\x07|\b" + result:                      result,
	"\x1b[1m{\x1b[34m\"summary\"\x1b[0m:\"it\"\x1b[1m}": result,

	`{"summary":"it","severity":"high","rows":5}`:  `{"summary":"it","severity":"high","rows":5}`,
	`{"summary":"it","message":"hello"}`:           `{"summary":"it","message":"hello"}`,
	`{"usage":{"input_tokens":5}}`:                 `{"usage":{"input_tokens":5}}`,
	result + "\n" + `{"usage":{"input_tokens":5}}`: result,
	result + "\n" + `{"usage":{"rss":5}}`:          result,

	result + "\n" + `{"summary":{"passed":3},"exitCode":null}`:    result,
	result + "\n" + `{"summary":{"passed":3},"exitCode":"2"}`:     `{"summary":{"passed":3},"exitCode":"2"}`,
	`{"errorMessage":{"code":5}}`:                                 `{"errorMessage":{"code":5}}`,
	"{\n  \"rows\": [\n    {\n      \"id\": 1\n    },\n" + result: result,
}

func TestFind(t *testing.T) {
	for stdout, want := range finds {
		for _, size := range []int{1, 2, 7, pipeBytes} {
			if got := searchOutput(stdout, size).Document; string(got) != want {
				t.Errorf("in pieces of %d, %q gave %q, want %q", size, stdout, got, want)
			}
		}
	}
}

func TestResultAfterAnOpenLine(t *testing.T) {
	const failure = `{"errorMessage":"3 rejected","resultJson":{"a":"}"}}`
	for stdout, isFatal := range map[string]bool{
		"Loading... " + failure + "\n":                             true,
		"  " + failure:                                             true,
		result + "\n" + `{"rows":5}` + failure:                     true,
		`{"rows":"cu` + failure + "\r\n":                           true,
		`{"rows":[{"a":` + failure:                                 true,
		`got {"rows":"cu` + failure:                                true,
		"it's \"half { " + failure:                                 true,
		"50% {\n  \"subtasks\": [{\"title\": \"a\"}]\n}\n":         true,
		`. {"exitCode":2}`:                                         true,
		`. {"taskStatus":"blocked"}`:                               true,
		`. {"question":{"prompt":"Go on?"}}`:                       true,
		`. {"errorMessage":"` + strings.Repeat("x", 17<<20) + `"}`: true,
		"The API said " + failure + "\nRetried.\n":                 false,
		"The API said " + failure + ", so it is retried":           false,
		`WARN {"level":"warn","errorMessage":"reset"}`:             false,
		`got {"error":` + failure + "}":                            false,
		`[` + failure + `]`:                                        false,
		`. {"summary":"it","exitCode":0,"errorMessage":null}`:      false,
	} {
		if found := searchOutput(stdout, 4096); found.IsFatal != isFatal ||
			isFatal && !strings.Contains(found.Problem, "a line of its own") {
			t.Errorf("%.80q gave %q, fatal: %v", stdout, found.Problem, found.IsFatal)
		}
	}
}

func TestResultInALargeOutput(t *testing.T) {
	for _, size := range []int{2 << 20, 35 << 20} {
		rows := strings.Repeat(`{"id":1,"summary":"a row","tags":["`+strings.Repeat("x", 1000)+`"]},`, size/1040) + "{}"
		members := strings.Repeat(`"key":"`+strings.Repeat("x", 1000)+`",`, size/1010)
		for stdout, want := range map[string]string{
			result + "\n" + strings.Repeat(strings.Repeat("x", 999)+"\n", size/1000): result,
			result + "\n" + `{"rows":[` + rows + `],"summary":{"count":3}}`:          result,
			result + "\n[" + rows + "]":                                              result,
			`{"level":"info","rows":[` + rows + `],"errorMessage":"reset"}`:          "",
			`{"errorMessage":"bad","rows":[` + rows + "]}\nbye":                      "too large",
			result + "\n{" + members + `"errorMessage":"bad"}`:                       "too large",
			`{"subtasks":[{"params":{"a":1},"title":"b"},` + rows + "]}":             "too large",
			`{"summary":"` + strings.Repeat("x", size) + "\"}\n" + result:            result,
		} {
			found := searchOutput(stdout, pipeBytes)
			got := string(found.Document)
			if found.TooLarge {
				got = "too large"
			}
			if got != want || found.Problem != "" {
				t.Errorf("%.60q of %d bytes gave %q and %q, want %q", stdout, size, got, found.Problem, want)
			}
		}
	}
}

// logStyles are the records of pino, bunyan, winston, slog, zap, zerolog, logrus, structlog, python-json-logger,
// Logstash, ECS, Serilog, .NET, Log4j, Monolog, tracing and Cloud Logging, and some that have only a time.
var logStyles = []string{
	`"level":30,"time":1,"pid":7,"msg":"m"`,
	`"name":"a","level":50,"msg":"m","time":"t","v":0`,
	`"level":"silly","message":"m"`,
	`"time":"t","level":"INFO+2","msg":"m"`,
	`"L":"INFO","T":"t","M":"m"`,
	`"level":"error"`,
	`"level":"warning","msg":"m"`,
	`"event":"m","timestamp":"t"`,
	`"asctime":"t","levelname":"ERROR","message":"m"`,
	`"@timestamp":"t","@version":"1","message":"m"`,
	`"log.level":"info"`,
	`"log":{"level":"info"}`,
	`"@t":"t","@mt":"m"`,
	`"LogLevel":"Information","Message":"m"`,
	`"instant":{},"level":"WARN"`,
	`"level_name":"NOTICE","datetime":"t"`,
	`"timestamp":"t","level":"INFO","fields":{}`,
	`"severity":"ERROR"`,
	`"ts":1.5,"msg":"m"`,
}

func TestLogsAroundAResultChangeNothing(t *testing.T) {
	ours := rapid.SampledFrom([]string{
		`"errorMessage":"reset"`, `"exitCode":1`, `"usage":{"inputTokens":9}`, `"usage":{"input_tokens":9}`,
		`"sessionId":"db-41"`, `"summary":"no"`, `"costUsd":NaN`, `"type":"turn.failed"`, `"note":"{\n"`,
	})
	log := rapid.Custom(func(t *rapid.T) string {
		members := rapid.Permutation([]string{rapid.SampledFrom(logStyles).Draw(t, "style"), ours.Draw(t, "key")}).
			Draw(t, "order")
		return rapid.SampledFrom([]string{
			"{" + strings.Join(members, ",") + "}\n",
			"{\n  " + strings.Join(members, ",\n  ") + "\n}\r\n",
			"\x1b[2m{" + strings.Join(members, ",") + "}\x1b[0m\n",
			"[INFO] it's \"half {\n",
			"level=info summary=no\n",
			"\r 50%|##  | [1/2\r\x1b[K",
		}).Draw(t, "layout")
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SampledFrom([]string{"", result, "{\n \"errorMessage\": \"3 rejected\",\n \"rows\": 5\n}"}).
			Draw(t, "result")
		stdout := strings.Join(rapid.SliceOf(log).Draw(t, "before"),
			"") + want + "\n" + strings.Join(rapid.SliceOf(log).Draw(t, "after"), "")
		if found := searchOutput(stdout, rapid.IntRange(1, 300).Draw(t, "size")); string(found.Document) != want ||
			found.Problem != "" {
			t.Fatalf("found %q, with the warning %q, in:\n%s", found.Document, found.Problem, stdout)
		}
	})
}

func TestBrokenResultIsLocated(t *testing.T) {
	for stdout, want := range map[string]string{
		"one\n{'summary': 'it'}":               "line 12, column 2",
		"{ costUsd: 1 }":                       "line 11, column 3",
		"{\n \"summary\": \"it\",\n}\nbye":     "line 13, column 1",
		result + "\n{\"errorMessage\":\"cut":   "line 12, column 20",
		"{'summary': 'old'}\n" + result:        "",
		"{'rows': 5}\n{oops\nsummary: it":      "",
		"{'level': 'info', 'summary': 'done'}": "",
	} {
		if broken := searchOutput(strings.Repeat(strings.Repeat("x", 99)+"\n", 10)+stdout,
			50); !strings.Contains(broken.Problem, want) ||
			(want == "") != (broken.Problem == "") {
			t.Errorf("%q gave the warning %q, want %q", stdout, broken.Problem, want)
		}
	}
}

// Trying each line as the start of an object would take hours on these.
func TestFindSurvivesHostileOutput(t *testing.T) {
	const n = maxPrintedBytes / 10
	for _, noise := range []string{
		strings.Repeat("{\n", 5*n),
		strings.Repeat("{\"a\":[\n", n),
		strings.Repeat("{\"a\":[\n", n) + "x" + strings.Repeat("]}", n),
	} {
		if got := find(result + "\n" + noise); got != result {
			t.Errorf("after %.20q, found %.40q", noise, got)
		}
	}
}

func FuzzFind(f *testing.F) {
	for stdout := range finds {
		f.Add([]byte(stdout))
	}
	f.Add([]byte(`{"usage":{"inputTokens":1e3},"costUsd":0.5,"exitCode":-1,"resultJson":{"a":[null]},"sessionParams":{}}`))
	masker := mask.New("summary")
	f.Fuzz(func(t *testing.T, stdout []byte) {
		if got := find(string(stdout) + "\ndone\n" + result); got != result {
			t.Fatalf("a result on the last line was missed for %q", got)
		}
		salvageDeclaration(stdout, masker)
		object := searchOutput(string(stdout), 3).Document
		if object == nil {
			return
		}
		report, err := parseDeclaration(object, fromStdout, masker)
		if err != nil {
			t.Fatalf("%q was found, but %v", object, err)
		}
		if _, err := json.Marshal(report); err != nil {
			t.Fatal(err)
		}
	})
}
