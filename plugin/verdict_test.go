//go:build linux

package plugin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestErrorMessageNamesTheCause(t *testing.T) {
	k := newKit(t)
	k.write("panic.go", "package main\nfunc main() { go func() { panic(\"ledger \" + \"locked\") }(); select {} }\n")
	for line, want := range map[string]string{
		`python3 -c 'raise KeyError("ledger")'`:                                          "KeyError: 'ledger'",
		`python3 -c 'raise KeyError("ledger")' 2>&1`:                                     "KeyError: 'ledger'",
		`python3 -c 'raise ValueError("no column x\nLINE 1: select x\n   ^")'`:           "ValueError: no column x … LINE 1: select x",
		"python3 -c 'try: 1/0\nexcept Exception as e: raise OSError(\"locked\") from e'": "OSError: locked",
		`python3 -c 'def'`: "SyntaxError: invalid syntax",
		`node -e 'throw new Error("ledger " + "locked")'`:                            "Error: ledger locked",
		`node -e 'throw new TypeError("outer", { cause: new Error("in" + "ner") })'`: "TypeError: outer (caused by Error: inner)",
		`node -e 'Promise.reject(Object.assign(new Error("locked"), { code: 5 }))'`:  "Error: locked",
		`node -e 'require("./gone")'`:                                                "Error: Cannot find module './gone'",
		`node -e 'throw "ledger " + "locked"'`:                                       "ledger locked",
		`go run panic.go`:                                                            "panic: ledger locked",
		`set -x; cat gone; exit 1`:                                                   "cat: gone: No such file or directory",
		`ls --no-such-flag`:                                                          "ls: unrecognized option '--no-such-flag'",
		`printf '10%%\r\033[31mdisk full\033[0m\n\n' >&2; exit 1`:                    "disk full",
	} {
		_, got, _ := strings.Cut(k.sh(line, object{"env": object{"LC_ALL": "C"}}).fails(shared.CodeExitNonzero).ErrorMessage,
			": ")
		equal(t, "the cause of "+line, got, want)
	}
}

func TestSummaryIsPlainTextAndOpensWithAFailure(t *testing.T) {
	k := newKit(t)
	const frames = "\r10%\r100%\r\n\x1b[32mdone\x1b[0m\n"
	equal(t, "the summary", k.report(frames).prints(frames).Summary, "100%\ndone")
	equal(t, "a reported summary", k.report(`{"summary":"\u001b[1mdone\u001b[0m"}`).Summary, "done")
	equal(t, "the summary", k.sh("echo connecting; echo no such table >&2; exit 1").Summary,
		"Process exited with code 1: no such table\n\nconnecting")
	equal(t, "the summary", k.report(`{"errorMessage":"3 rejected"}`).Summary, "3 rejected")
	equal(t, "the summary", k.sh(`echo '{"summary":"mine"}'; exit 1`).Summary, "mine")
	long := k.sh("seq 99999; exit 1").Summary
	equal(t, "whether a long one fits",
		len(long) <= 16<<10 && strings.HasPrefix(long, "Process exited") && strings.HasSuffix(long, "99999"), true)
}

func TestNonFiniteNumbersLoseNoResult(t *testing.T) {
	const result = `{"costUsd": 0.4, "errorMessage": "NaN rows", "resultJson": {"mean": NaN, "range": [-Infinity, Infinity]}}`
	k := newKit(t)
	for _, line := range []string{"cat", `cat > "$PAPERCLIP_RESULT_FILE"`} {
		r := k.sh(line, object{"stdin": result}).fails(shared.CodeReportedFailure, "NaN rows")
		equal(t, "the cost and details", fmt.Sprint(*r.CostUSD, r.detail("[mean,range]").Raw), "0.4[null,[null,null]]")
		contains(t, "the warnings", r.warnings, "NaN or Infinity")
	}
}

func TestBrokenResultIsLocatedInALongOutput(t *testing.T) {
	contains(t, "the warnings", newKit(t).sh(`seq 300000; echo "{'summary': 'it'}"`).succeeds().warnings,
		"line 300001, column 2")
}

func TestResultFromFile(t *testing.T) {
	k := newKit(t)
	fileOnly := object{"resultFrom": "file"}
	k.report(`{"errorMessage":"just data"}`, fileOnly).succeeds()
	k.sh(`echo '{"errorMessage":"bad"}' > "$PAPERCLIP_RESULT_FILE"`, fileOnly).fails(shared.CodeReportedFailure)
	k.refuses(shell("true", object{"resultFrom": "stdout"}), shared.CodeInvalidConfig, `"auto" or "file"`)
}

func TestShells(t *testing.T) {
	k := newKit(t)
	bash := object{"shell": "bash", "args": []string{"a; b"}}
	k.sh(`[[ $1 == a* ]] && echo "$1"`, bash).prints("a; b\n")
	k.sh("false | cat").succeeds()
	equal(t, "stdout", k.sh("false | cat; echo on", bash).fails(shared.CodeExitNonzero).out, "")
	k.refuses(shell("true", object{"shell": "pwsh"}), shared.CodeInvalidConfig, "only for Windows")
}

func TestKeyThatExpectsConfinementIsRefused(t *testing.T) {
	k := newKit(t)
	for _, key := range []string{"sandboxed", "sandbx", "sanbox.network", "useSandbox", "sandbox ", "filesystemScope", "networkScope", "networkAllowlist"} {
		k.refuses(shell("true", object{key: "on"}), shared.CodeInvalidConfig, key, "unconfined")
	}
	k.sh("true", object{"sandboxed": false, "networkAllowlist": []string{}, "dangerouslyBypassApprovalsAndSandbox": true, "inbox": 1}).
		succeeds()
}

func TestUnexpandedPathIsExplained(t *testing.T) {
	k := newKit(t)
	env := object{"PATH": "/opt/bin:$PATH"}
	k.refuses(object{"command": "sh", "env": env}, shared.CodeCommandNotFound, "Nothing in env is expanded")
	k.refuses(object{"command": k.write("job", "#!/usr/bin/env sh\n"), "env": env}, shared.CodeCommandNotExecutable,
		"Nothing in env is expanded")
	contains(t, "the warnings", k.sh("ls", object{"env": env}).warnings, "nothing in env is expanded")
}

func TestFailureShowsTheEndOfStderr(t *testing.T) {
	k := newKit(t)
	k.write("job.py", "for n in range(5000): print('row', n)\nraise KeyError('```')\n")
	for _, start := range []string{"", `echo '{"summary":"Half done."}'; `} {
		summary := k.sh(start + "python3 job.py").fails(shared.CodeExitNonzero).Summary
		contains(t, "the summary", summary, `job.py", line 2`)
		equal(t, "its fences and whether it fits", fmt.Sprint(strings.Count(summary, "\n```"), len(summary) <= 16<<10),
			"2 true")
	}
	lacks(t, "a success's summary", k.sh("echo noise >&2").Summary, "noise")
}

func TestPrintedFailureIsNeverASuccess(t *testing.T) {
	k := newKit(t)
	const failure = `echo '{"errorMessage":"3 rejected"}'`
	k.sh("printf Loading...; "+failure).fails(shared.CodeInvalidResult, "on a line of its own")
	k.sh(failure+`; echo '{"summary":{"passed":3}}'`).fails(shared.CodeReportedFailure, "3 rejected")
	k.sh(failure+"; seq 1000000").fails(shared.CodeReportedFailure, "3 rejected")
	const large = `python3 -c 'import json; print(json.dumps({"%s": [{"title": "x", "params": {"a": "x" * 2200}}] * 500}))'`
	k.sh(fmt.Sprintf(large, "subtasks")).fails(shared.CodeLimitExceeded, "result in stdout", "1 MiB")
	k.sh(fmt.Sprintf(large, "rows")).succeeds()
	k.sh("printf 'The API said '; " + failure + "; echo Retried.").succeeds()
}

func TestKeyThatWouldBeIgnoredIsRefused(t *testing.T) {
	k := newKit(t)
	for key, meant := range map[string]string{
		"timeoutSecs": "timeoutSec", "timeout": "timeoutSec", "timeout_minutes": "timeoutSec", "timeuotSec": "timeoutSec", "idleTimeout": "idleTimeoutSec",
		"gracePeriod": "graceSec", "memoryMB": "limits.memoryMB", "limit": "limits", "inheritEnvs": "inheritEnv", "runAs": "user", "runsOn": "runOn",
	} {
		k.refuses(shell("true", object{key: 5}), shared.CodeInvalidConfig, key, "use "+meant)
	}
	k.sh("true", object{"model": "x", "owner": "x", "requestTimeout": 5, "timeoutMs": nil}).succeeds()
	k.refuses(`{"command":"true","sandbox":{"deny":[".env"]},"sandbox.deny":"notes.txt"}`, shared.CodeInvalidConfig,
		"sandbox.deny is set twice")
	k.refuses(`{"command":"true","Limits_Output_MB":9,"limits":{"outputMB":1}}`, shared.CodeInvalidConfig,
		"limits.outputMB is set twice")
	k.sh("true", object{"limits": object{"outputMB": 1}, "limits.outputMB": ""}).succeeds()
}
