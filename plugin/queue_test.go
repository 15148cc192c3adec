//go:build linux

package plugin

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestPolicyMaxConcurrentRuns(t *testing.T) {
	k := newKit(t)
	k.setPolicy(`{"maxConcurrentRuns":1}`)
	k.sh("mkfifo resume").succeeds()
	queue := func(ctx context.Context, whenWaiting func()) string {
		result, _ := k.adapter.Execute(ctx, k.request(shell("echo second >> order")), func(event shared.Event) {
			if strings.Contains(event.Warning, "maxConcurrentRuns") {
				whenWaiting()
			}
		})
		encoded, _ := json.Marshal([]any{result.ErrorCode, result.NotStarted})
		return string(encoded)
	}
	second := make(chan string)
	k.execute(t.Context(), k.request(shell("echo up; cat resume; echo first >> order")), func(string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		equal(t, "a run cancelled while it waits", queue(ctx, cancel), `["cancelled",true]`)
		go func() { second <- queue(t.Context(), func() { _ = os.WriteFile(k.work+"/resume", nil, 0) }) }()
	}).succeeds()
	equal(t, "the waiting run", <-second, `["",false]`)
	equal(t, "the order", k.read(k.work+"/order"), "first\nsecond\n")
}

// whileRunning calls during with a run under way. That run ends when during returns, or has called end.
func (k *kit) whileRunning(during func(end func())) {
	ctx, end := context.WithCancel(k.Context())
	defer end()
	k.execute(ctx, k.request(shell("echo up; exec sleep 999")), func(string) {
		during(end)
		end()
	}).fails(shared.CodeCancelled)
}

// queued does a run that must wait for its turn, and calls whenWaiting then.
func (k *kit) queued(config any, whenWaiting func()) shared.Result {
	k.Helper()
	waited := false
	result, _ := k.adapter.Execute(k.Context(), k.request(config), func(event shared.Event) {
		if strings.Contains(event.Warning, "maxConcurrentRuns") {
			waited = true
			whenWaiting()
		}
	})
	equal(k.T, "whether the run waited", waited, true)
	return result
}

func TestPolicyAppliesAsItIsWhenAQueuedRunStarts(t *testing.T) {
	k := newKit(t)
	for policy, want := range map[string]shared.ErrorCode{
		`{"maxConcurrentRuns":1,"allowCommands":[]}`:  shared.CodePolicyDenied,
		`{"maxConcurrentRuns":1,"maxTimeoutSec":0.1}`: shared.CodeTimeout,
		`{"maxConcurrentRuns":`:                       shared.CodePolicyDenied,
	} {
		k.setPolicy(`{"maxConcurrentRuns":1}`)
		k.whileRunning(func(end func()) {
			result := k.queued(shell("exec sleep 999"), func() { k.setPolicy(policy); end() })
			equal(t, "the code under "+policy, result.ErrorCode, want)
		})
	}
}

func TestPolicyLimitCountsTheRunsUnderWay(t *testing.T) {
	for _, before := range []string{"no directory", `{}`, `{"maxConcurrentRuns":2}`} {
		k := newKit(t)
		t.Setenv(shared.EnvAdaptersDir, k.dir+"/adapters")
		if before != "no directory" {
			k.setPolicy(before)
		}
		// The run that is left has the second of two slots.
		firstEnded, started := make(chan struct{}), make(chan func())
		go func() {
			defer close(firstEnded)
			k.whileRunning(func(end func()) { started <- end; <-started })
		}()
		<-started
		k.whileRunning(func(end func()) {
			close(started)
			<-firstEnded
			k.setPolicy(`{"maxConcurrentRuns":1}`)
			equal(t, "the code after "+before, k.queued(shell("true"), end).ErrorCode, "")
		})
	}
}

func TestPolicyLimitThatIsRaisedLetsAQueuedRunStart(t *testing.T) {
	k := newKit(t)
	for _, raised := range []string{`{"maxConcurrentRuns":2}`, `{}`} {
		k.setPolicy(`{"maxConcurrentRuns":1}`)
		k.whileRunning(func(func()) {
			equal(t, "the code", k.queued(shell("true"), func() { k.setPolicy(raised) }).ErrorCode, "")
		})
	}
}

func TestPolicySlotIsNotHeldByAStuckConsumer(t *testing.T) {
	k := newKit(t)
	k.setPolicy(`{"maxConcurrentRuns":1}`)
	next := sync.OnceFunc(func() { k.sh("echo next").prints("next\n") })
	k.execute(t.Context(), k.request(shell("yes", object{"timeoutSec": 0.3})), func(string) { next() }).
		fails(shared.CodeTimeout)
}
