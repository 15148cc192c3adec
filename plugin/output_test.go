//go:build linux

package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestOutputIsWholeAndStaysBytes(t *testing.T) {
	k := newKit(t)
	var want strings.Builder
	for i := range 200_000 {
		fmt.Fprintln(&want, i+1)
	}
	r := k.sh(`seq 200000; seq 200000 > /dev/stderr`).prints(want.String())
	equal(t, "stderr", r.err, want.String())
	k.sh(`printf 'a\000b\377c'`).prints("a\x00b\xffc")
}

func TestOutputIsLive(t *testing.T) {
	r := newKit(t).cancelOnOutput(object{"command": "python3", "args": []string{"-c", "import time; print('Password: ', end=''); time.sleep(999)"}})
	equal(t, "stdout", r.fails(shared.CodeCancelled).out, "Password: ")
}

// waitForEnd returns once a process that is not a child has ended: it holds the FIFO "alive" open until then.
func (k *kit) waitForEnd() {
	_, _ = os.ReadFile(k.work + "/alive")
}

func TestStuckConsumerDelaysNoClockAndNoOtherRun(t *testing.T) {
	k := newKit(t)
	k.sh("mkfifo alive").succeeds()
	first := true
	r := k.execute(t.Context(), k.request(shell("echo up; exec yes 3> alive", object{"timeoutSec": 1})), func(string) {
		if first {
			first = false
			k.waitForEnd()
			k.sh("echo other").prints("other\n")
		}
	})
	if size := len(r.fails(shared.CodeTimeout).out); size > 2<<20 {
		t.Errorf("%d bytes were buffered while the consumer was stuck", size)
	}
}

func TestWaitingOnTheConsumerIsNotIdle(t *testing.T) {
	k := newKit(t)
	first := true
	r := k.execute(t.Context(), k.request(shell("seq 100000", object{"idleTimeoutSec": 1})), func(string) {
		if first {
			first = false
			// The consumer stays away for as long as another run takes to go idle twice over.
			k.sh("exec sleep 999", object{"idleTimeoutSec": 2}).fails(shared.CodeIdleTimeout)
		}
	})
	equal(t, "the lines", strings.Count(r.succeeds().out, "\n"), 100000)
}

func TestSecretsAreMaskedEverywhere(t *testing.T) {
	k := newKit(t)
	req := k.request(shell(`echo $NAMED $API_KEY $db_password $PAPERCLIP_API_KEY $DB $MANY $SHORT_TOKEN $PUBLIC
		printf %s "$NAMED" | base64; printf '%s\n' "$PEM_KEY" | sed -n 2p
		echo "{\"summary\":\"$NAMED\",\"sessionParams\":{\"$NAMED\":1},\"resultJson\":{\"k\":[\"$API_KEY\"]}}" > "$PAPERCLIP_RESULT_FILE"
		echo "failed with $1" >&2; exit 1`, object{
		"args": []string{"made-up-named"}, "made-up-named": 1,
		"env": object{
			"NAMED": "made-up-named", "API_KEY": "made-up-key", "db_password": "made-up-lower", "SHORT_TOKEN": "12345", "PUBLIC": "public-value",
			"DB": "postgres://etl:made-up%40pw@db:5432/x", "MANY": "jdbc:pg://a,b/x?password=made-up-query",
			"PEM_KEY": "made-up-line-one\nmade-up-line-two\n",
		},
	}))
	req.Secrets = []string{"made-up-named"}
	r := k.send(req).fails(shared.CodeExitNonzero, "failed with ***")
	equal(t, "stdout", r.out, "*** *** *** *** postgres://etl:***@db:5432/x jdbc:pg://a,b/x?password=*** 12345 public-value\n***\n***\n")
	everything, _ := json.Marshal([]any{r.Result, r.invocation, r.warnings, r.err})
	lacks(t, "the run's reports", string(everything), "made-up")
	equal(t, "a short secret in the invocation", r.invocation.Env["SHORT_TOKEN"], "***")

	req = k.request(object{"command": "made-up-named"})
	req.Secrets = []string{"made-up-named"}
	k.send(req).fails(shared.CodeCommandNotFound, `"***"`)
}

func TestSecretInTwoWrites(t *testing.T) {
	k := newKit(t)
	k.sh("mkfifo resume").succeeds()
	config := shell(`printf 'before made-up'; cat resume; echo -value after; printf made-`, object{"env": object{"A_TOKEN": "made-up-value"}})
	k.execute(t.Context(), k.request(config), func(out string) {
		if out == "before " {
			k.must(os.WriteFile(k.work+"/resume", nil, 0))
		}
	}).prints("before *** after\nmade-")
}

func TestMaskingDoesNotDamageAResult(t *testing.T) {
	r := newKit(t).report(`{"summary":"pin 123456","usage":{"inputTokens":1234567},"resultJson":{"pin":123456}}`,
		object{"env": object{"PIN_SECRET": "123456", "ODD_KEY": "summary"}}).succeeds()
	equal(t, "the summary", r.Summary, "pin ***")
	equal(t, "the tokens", r.Usage.InputTokens, 1234567)
	equal(t, "the detail", r.detail("pin").Raw, `"***"`)
}

func TestAnyChunkingGivesTheSameOutputAndResult(t *testing.T) {
	k := newKit(t)
	in := resolve.Parse(k.request(object{"command": "true", "captureBytes": 40, "env": object{"A_KEY": "made-up-€-value"}}))
	conclude := func(chunks [][]byte) string {
		var shown []byte
		r := record.New("1", in, func(event shared.Event) { shown = append(shown, event.Stdout...) })
		for _, chunk := range chunks {
			r.Observer(0).Stdout(chunk)
		}
		result, _ := json.Marshal(r.Conclude(t.Context(), resolve.Resolve(in, resolve.Machine{}), job.Outcome{Reason: job.Exited, Status: &job.Status{}}))
		return string(shown) + string(result)
	}
	pieces := rapid.SampledFrom([]string{"made-up-€-value", "made-up", "\n", "log ", "€", "\xff", `{"summary":"`, `"}`, `{"costUsd":1}`})
	rapid.Check(t, func(t *rapid.T) {
		whole := []byte(strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), ""))
		var chunks [][]byte
		for rest := whole; len(rest) > 0; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "size")
			chunks, rest = append(chunks, rest[:n]), rest[n:]
		}
		if cut, uncut := conclude(chunks), conclude([][]byte{whole}); cut != uncut {
			t.Fatalf("in chunks: %q\nwhole: %q", cut, uncut)
		}
	})
}

func TestCancelledRequestStartsNothing(t *testing.T) {
	k := newKit(t)
	k.sh("true").succeeds()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r := k.execute(ctx, k.request(shell("touch ran")), nil).fails(shared.CodeCancelled)
	equal(t, "whether it ran", exists(k.work+"/ran") || !r.NotStarted, false)
}
