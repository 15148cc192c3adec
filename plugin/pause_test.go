//go:build linux

package plugin

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The outer run starts this test again, and stops that whole process tree for longer than every clock and margin.
func TestPauseOfEveryProcessEndsNoRun(t *testing.T) {
	needsSubreaper(t)
	k := newKit(t)
	if resume := os.Getenv("PAUSED"); resume != "" {
		fmt.Println(os.Getpid())
		var runs sync.WaitGroup
		for _, clock := range []object{{"idleTimeoutSec": 5}, {"timeoutSec": 5, "graceSec": 0}} {
			runs.Go(func() {
				line := `echo $PPID $$; until [ -e "$1" ]; do sleep 0.1; done; sleep 0.6`
				k.execute(t.Context(), k.request(shell(line, clock, object{"args": []string{resume}})), func(out string) { fmt.Print(out) }).
					succeeds()
			})
		}
		runs.Wait()
		return
	}
	var paused []int
	config := object{
		"command": os.Args[0],
		"args":    "-test.run=^TestPauseOfEveryProcessEndsNoRun$",
		"env":     object{"PAUSED": k.work + "/resume"},
	}
	k.execute(t.Context(), k.request(config), func(out string) {
		if pids := pidsIn(out); len(pids) == 5 && paused == nil {
			paused = pids
			signalAll(paused, syscall.SIGSTOP)
			k.sh("exec sleep 999", object{"timeoutSec": 13}).fails(shared.CodeTimeout)
			k.write("resume", "")
			signalAll(paused, syscall.SIGCONT)
		}
	}).succeeds()
	equal(t, "the processes paused", len(paused), 5)
}

func signalAll(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal)
	}
}
