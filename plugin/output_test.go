//go:build linux

package plugin

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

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
	r := newKit(
		t,
	).cancelOnOutput(object{"command": "python3", "args": []string{"-c", "import time; print('Password: ', end=''); time.sleep(999)"}})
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

func TestCancelledRequestStartsNothing(t *testing.T) {
	k := newKit(t)
	k.sh("true").succeeds()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r := k.execute(ctx, k.request(shell("touch ran")), nil).fails(shared.CodeCancelled)
	equal(t, "whether it ran", exists(k.work+"/ran") || !r.NotStarted, false)
}
