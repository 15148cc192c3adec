package report

import (
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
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

func TestFindCause(t *testing.T) {
	for output, want := range traces {
		if got, _ := findCause(output); got != want {
			t.Errorf("%q\n got %q\nwant %q", output, got, want)
		}
	}
}

func FuzzFindCause(f *testing.F) {
	for output := range traces {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		if got, _ := findCause(scan.PlainText(output)); strings.ContainsAny(got, "\n\r\x1b") ||
			got == "" && strings.TrimSpace(scan.PlainText(output)) != "" {
			t.Fatalf("%q gave %q", output, got)
		}
	})
}

// The traces are what R 4.2, Ruby 3.1, PHP 8.2, Lua 5.4, Elixir 1.14 and Perl 5.36 printed.
func TestScriptLanguages(t *testing.T) {
	for _, test := range []struct{ trace, want string }{
		{"Warning message:\nold \nError in f() : ledger locked\nExecution halted\n",
			"Error in f() : ledger locked"},
		{"Error in file(file, \"rt\") : cannot open the connection\nCalls: read.csv -> read.table -> file\nIn addition: Warning message:\nIn file(file, \"rt\") :\n  cannot open file 'absent.csv': No such file or directory\nExecution halted\n",
			"Error in file(file, \"rt\") : cannot open the connection"},
		{"j.rb:1:in `rescue in f': ledger locked (RuntimeError)\n\tfrom j.rb:1:in `f'\n\tfrom j.rb:2:in `<main>'\nj.rb:1:in `read': No such file or directory @ rb_sysopen - absent (Errno::ENOENT)\n\tfrom j.rb:1:in `f'\n\tfrom j.rb:2:in `<main>'\n",
			"j.rb:1:in `rescue in f': ledger locked (RuntimeError)"},
		{"PHP Fatal error:  Uncaught RuntimeException: ledger locked in /srv/j.php:1\nStack trace:\n#0 /srv/j.php(1): f()\n#1 {main}\n  thrown in /srv/j.php on line 1\n",
			"Fatal error: Uncaught RuntimeException: ledger locked in /srv/j.php:1"},
		{"lua5.4: j.lua:1: ledger locked\nstack traceback:\n\t[C]: in function 'error'\n\tj.lua:1: in local 'f'\n\tj.lua:1: in main chunk\n\t[C]: in ?\n",
			"lua5.4: j.lua:1: ledger locked"},
		{"** (RuntimeError) ledger locked\n    j.exs:1: (file)\n    (elixir 1.14.0) lib/code.ex:1245: Code.require_file/2\n",
			"** (RuntimeError) ledger locked"},
		{"ledger locked at j.pl line 1.\n\tmain::f() called at j.pl line 1\n",
			"ledger locked at j.pl line 1."},
	} {
		if got, _ := findCause("starting\n" + test.trace); got != test.want {
			t.Errorf("%q\n got %q\nwant %q", test.trace, got, test.want)
		}
	}
}
