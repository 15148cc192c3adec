package cause

import (
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
)

// Package plugin tests real Python, Node, Go and shells. These are the traces of tools that a test cannot count on.
var traces = map[string]string{
	"Exception in thread \"main\" java.lang.RuntimeException: load failed\n\tat Job.main(Job.java:5)\nCaused by: java.io.IOException: middle\n\tat Job.a(Job.java:3)\n\t... 1 more\n" +
		"Caused by: java.sql.SQLException: no such table\n\tat Job.b(Job.java:2)\n\t... 2 more": `Exception in thread "main" java.lang.RuntimeException: load failed (caused by java.sql.SQLException: no such table)`,
	"java.lang.IllegalStateException: retrying\n\tat Job.a(Job.java:3)\nException in thread \"main\" Job$Stop: locked\n\tat Job.main(Job.java:5)":      `Exception in thread "main" Job$Stop: locked`,
	"\nthread 'main' (71) panicked at job.rs:2:5:\nledger locked\nnote: run with `RUST_BACKTRACE=1` environment variable to display a backtrace":       "thread 'main' (71) panicked at job.rs:2:5: ledger locked",
	"thread 'main' panicked at job.rs:2:5:\nledger locked\nstack backtrace:\n   0: main\n             at ./job.rs:2:5\nnote: Some details are omitted": "thread 'main' panicked at job.rs:2:5: ledger locked",
	"thread 'main' panicked at 'ledger locked', job.rs:2:5\nnote: run with it":                                                                         "thread 'main' panicked at 'ledger locked', job.rs:2:5",
	"Error: reading orders\n\nCaused by:\n    No such file (os error 2)":                                                                               "No such file (os error 2)",
	"cc: fatal error: no input files\nmake: *** [Makefile:2: all] Error 1":                                                                             "cc: fatal error: no input files",
	"{\n  \"error\": {\n    \"message\": \"Log in.\",\n    \"code\": 41\n  }\n}":                                                                       "Log in.",
	"Traceback (most recent call last):\n  File \"a\", line 1\nTimeoutError: slow\n" + strings.Repeat("retrying\n", 11) + "gave up":                    "gave up",
	"+ exit 1": "+ exit 1",
	"Error: no orders\n\nStack backtrace:\n   0: job::main\n             at ./job.rs:2:5\n   1: main\n   2: _start":   "Error: no orders",
	"Error: loading\n\nCaused by:\n    0: reading\n    1: No such file\n\nStack backtrace:\n   0: main\n   1: _start": "1: No such file",
	"": "",
}

func TestFind(t *testing.T) {
	for output, want := range traces {
		if got, _ := Find(output); got != want {
			t.Errorf("%q\n got %q\nwant %q", output, got, want)
		}
	}
}

func FuzzFind(f *testing.F) {
	for output := range traces {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		if got, _ := Find(plaintext.Of(output)); strings.ContainsAny(got, "\n\r\x1b") || got == "" && strings.TrimSpace(plaintext.Of(output)) != "" {
			t.Fatalf("%q gave %q", output, got)
		}
	})
}
