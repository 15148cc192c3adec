//go:build linux

package plugin

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) report(stdout string, more ...object) run {
	k.Helper()
	return k.sh("cat", append(more, object{"stdin": stdout})...)
}

func TestExitCodeAndSignal(t *testing.T) {
	k := newKit(t)
	r := k.sh("echo out; echo first >&2; echo disk is full >&2; exit 3").fails(shared.CodeExitNonzero)
	equal(t, "the message", r.ErrorMessage, "Process exited with code 3: disk is full")
	equal(t, "the exit code", *r.ExitCode, 3)
	equal(t, "the details", r.detail("[stdout,stderr,adapterVersion]").Raw, `["out\n","first\ndisk is full\n","1.2.3"]`)
	for signal, name := range map[string]shared.Signal{"SEGV": "SIGSEGV", "KILL": "SIGKILL", "34": "SIGRTMIN", "40": "SIGRTMIN+6"} {
		r := k.sh("kill -"+signal+" $$").fails(shared.CodeKilledBySignal, string(name))
		equal(t, "the signal", r.Signal, name)
		equal(t, "the exit code", r.ExitCode, nil)
	}
}

func TestSummaryIsStdoutWithoutAResult(t *testing.T) {
	k := newKit(t)
	r := k.report("{\"rows\":5}\n").succeeds()
	equal(t, "the summary", r.Summary, `{"rows":5}`)
	equal(t, "the cost", r.CostUSD, nil)
	for _, long := range []run{
		k.report(strings.Repeat("€", 9000)+"end", object{"captureBytes": 0}),
		k.report(`{"summary":"` + strings.Repeat("€", 9000) + `"}`),
		k.sh(`yes "$(printf '\377')" | head -c 50000`),
	} {
		if size := len(long.Summary); size > 16<<10 || size < 16<<10-8 || !utf8.ValidString(long.Summary) {
			t.Errorf("the summary has %d bytes, or is not valid text", size)
		}
	}
}

func TestEveryReportedFieldIsUsed(t *testing.T) {
	const fields = `"errorFamily":"provider_quota","errorMeta":{"a":1},"retryNotBefore":"2030-01-31T09:00:00Z","summary":"loaded",` +
		`"question":{"choices":[{"key":"y"}],"prompt":"?"},"usage":{"inputTokens":3,"outputTokens":2,"cachedInputTokens":1},"usageBasis":"session_cumulative",` +
		`"costUsd":0,"cacheAdjustedCostUsd":0.25,"provider":"p","biller":"b","model":"m","billingType":"api",` +
		`"sessionId":"s","sessionDisplayId":"d","sessionParams":{"id":12345678901234567890},"clearSession":true`
	r := newKit(
		t).report("start\n{" + fields + `,"resultJson":{"rows":5,"stdout":"forged","stdoutTruncated":true}}` + "\nbye\n").
		succeeds()
	encoded, _ := json.Marshal(r.Result)
	contains(t, "the result", string(encoded), fields)
	equal(t, "the details", r.detail("[rows,stdoutTruncated]").Raw, "[5]")
	equal(t, "stdout", r.detail("stdout").Str, r.out)
}

func TestBadFieldsAreDroppedWithAWarning(t *testing.T) {
	k := newKit(t)
	for field, name := range map[string]string{
		`"costUsd":-1`:                             "costUsd",
		`"costUsd":"free"`:                         "costUsd",
		`"costUsd":1e999`:                          "costUsd",
		`"exitCode":"n/a"`:                         "exitCode",
		`"usage":{"inputTokens":2147483648}`:       "usage.inputTokens",
		`"usage":{"tokens":5}`:                     "usage",
		`"billingType":"free"`:                     "billingType",
		`"sessionParams":[]`:                       "sessionParams",
		`"executionRecovery":{"kind":"bootstrap"}`: "executionRecovery",
		`"resultJson":` + strings.Repeat(`{"a":`, 99) + "1" + strings.Repeat("}", 99): "resultJson",
	} {
		r := k.report(`{"summary":"kept",` + field + "}").succeeds()
		contains(t, "what is left out", strings.Join(r.LeftOut, " "), "Dropped "+name)
		encoded, _ := json.Marshal(r.Result)
		equal(t, "the summary", r.Summary, "kept")
		equal(t, "whether "+name+" is kept",
			name != "exitCode" && name != "resultJson" && gjson.GetBytes(encoded, name).Exists(), false)
	}
}

func TestReportCanFailARunButNotRescueOne(t *testing.T) {
	k := newKit(t)
	k.report(`{"errorMessage":"no rows"}`).fails(shared.CodeReportedFailure, "no rows")
	equal(t, "the exit code", *k.report(`{"exitCode":2}`).fails(shared.CodeReportedFailure, "exit code 2").ExitCode, 2)
	k.report(`{"summary":"x","timedOut":true}`).fails(shared.CodeReportedFailure, "timeout")
	k.report(`{"exitCode":0,"errorMessage":null,"signal":null}`).succeeds()

	r := k.sh(`echo '{"exitCode":0,"costUsd":1,"errorMessage":"why","usage":{"inputTokens":1}}'; exit 3`).
		fails(shared.CodeExitNonzero, "code 3: why")
	equal(t, "the exit code", *r.ExitCode, 3)
	equal(t, "the cost", *r.CostUSD, 1)
	equal(t, "the usage basis", r.UsageBasis, "per_run")
}

func TestResultFileWinsAndIsNotTrusted(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()) // Another plugin would remove the runs' folder while the last case has it empty.
	k := newKit(t)
	k.write("outside", `{"summary":"outside"}`)
	with := func(action string) run {
		return k.sh(`f=$PAPERCLIP_RESULT_FILE; echo '{"summary":"from stdout"}'; ` + action)
	}
	equal(t, "the summary", with(`printf '\357\273\277{"summary":"from file"}\r\n' > "$f"`).succeeds().Summary,
		"from file")
	for action, mention := range map[string]string{
		`echo '{"summary":' > "$f"`: "not valid JSON",
		`echo '{} {}' > "$f"`:       "exactly one JSON object",
		`mkfifo "$f"`:               "not a regular file",
		`mkdir "$f"`:                "not a regular file",
		`ln -s /dev/zero "$f"`:      "not a regular file",
		`ln -s "$PWD/outside" "$f"`: "not a regular file",
		`ln outside "$f"`:           "hard link",
		`cp outside result.json; d=$(dirname "$f"); rm -r "$d"; ln -s "$PWD" "$d"`: "not a regular file",
	} {
		r := with(action).fails(shared.CodeInvalidResult, mention)
		equal(t, "the summary after "+action, r.Summary, "from stdout")
	}
	equal(t, "the file outside", k.read(k.work+"/outside"), `{"summary":"outside"}`)
	with(`truncate -s 100G "$f"`).fails(shared.CodeLimitExceeded, "1 MiB")
}

func TestCaptureKeepsTheEnd(t *testing.T) {
	k := newKit(t)
	r := k.sh(`yes line | head -c 5000000; echo '{"costUsd":2}'; echo short >&2`).succeeds()
	equal(t, "the cost", *r.CostUSD, 2)
	equal(t, "the captured stdout", r.detail("stdout").Str, r.out[len(r.out)-24<<10:])
	equal(t, "the flags", r.detail("[stdoutTruncated,stderrTruncated]").Raw, "[true]")
	equal(t, "the captured stdout", k.report("a€€", object{"captureBytes": 5}).detail("stdout").Str, "€")
}

func TestEveryResultReportsCPUAndMemory(t *testing.T) {
	// The size of the plugin must not hide the command's, whose peak falls between samples.
	defer runtime.KeepAlive(strings.Repeat("x", 300<<20))
	r := newKit(t).run(object{"command": "python3", "args": []string{"-c",
		"import time\nlen(b'x' * (200 << 20))\nwhile time.process_time() < 0.2: pass"}}).succeeds()
	if cpu, memory := r.detail("cpuSec").Num, r.detail("peakMemoryMB").Num; cpu < 0.2 || memory < 200 || memory > 300 {
		t.Errorf("cpuSec is %v and peakMemoryMB is %v", cpu, memory)
	}
}
