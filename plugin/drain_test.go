//go:build linux

package plugin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var inBash = object{"shell": "bash"}

func TestFiltersFinish(t *testing.T) {
	test := func(k *kit, more object) {
		for range 5 {
			r := k.sh(`exec > >(tee log); echo '{"costUsd":0.5}'`, inBash, more).prints("{\"costUsd\":0.5}\n")
			equal(k.T, "the warnings", r.warnings, "")
		}
		k.sh(`seq 30000 | tee >(gzip | cat > rows.gz) > /dev/null`, inBash, more).succeeds()
		k.sh(`zcat rows.gz | wc -l`, more).prints("30000\n")
	}
	newKit(t).sh(`exec > >(tee log); echo kept`, inBash).prints("kept\n")
	needsSubreaper(t)
	test(newKit(t), nil)
	test(newKit(t), object{"tty": true})
	inEitherSandbox(t, func(k *kit) { test(k, sandboxed) })
}

func TestOnlyFiltersAreWaitedFor(t *testing.T) {
	needsSubreaper(t)
	k := newKit(t)
	// The daemon holds the filter's pipe open, so the filter can end only once that is stopped.
	r := k.sh(`exec > >(sort); sleep 999 & until [ "$(cat /proc/$!/comm)" = sleep ]; do :; done; echo b; echo a`, inBash, endlessGrace).
		prints("a\nb\n")
	equal(t, "the warnings", r.warnings, "Stopped what the command had left running: sleep.")
	equal(t, "what is left out", len(r.LeftOut), 0)

	k.sh(`mkfifo p; sort < p > sorted & seq 3 -1 1 > p`, endlessGrace).succeeds()
	equal(t, "what a named pipe's reader wrote", k.read(k.work+"/sorted"), "1\n2\n3\n")

	req := k.request(shell(`exec 3<&0; sleep 999 <&3 &`, endlessGrace))
	req.Stdin = strings.NewReader("the run's own input is no filter's")
	k.send(req).succeeds()
}

func TestFilterThatIsCutIsSaidOnTheTask(t *testing.T) {
	needsSubreaper(t)
	k := newKit(t)
	const line = `echo up; echo rows > >(exec sleep 999)`
	contains(t, "what is left out", fmt.Sprint(k.sh(line, inBash, object{"graceSec": 0.5}).succeeds().LeftOut),
		"still reading a pipe", "graceSec")
	k.cancelOnOutput(shell(`exec 3> >(cat; echo exited; exec sleep 999)`, inBash, endlessGrace)).
		fails(shared.CodeCancelled)
}

func TestSignalWithoutAMessageIsExplained(t *testing.T) {
	k := newKit(t)
	k.sh("seq 999999 | head -1", inBash).fails(shared.CodeExitNonzero, "141", "closed pipe")
	k.sh("kill -KILL $$").fails(shared.CodeKilledBySignal, "memory")
	k.sh("sh -c 'kill -KILL $$'; exit $?").fails(shared.CodeExitNonzero, "137", "memory")
	lacks(t, "a timeout's message", k.sh("trap '' TERM; "+block, object{"timeoutSec": 0.1, "graceSec": 0}).ErrorMessage,
		"memory")
}
