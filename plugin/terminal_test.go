//go:build linux

package plugin

import (
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestTerminal(t *testing.T) {
	test := func(k *kit, confinement object) {
		tty := object{"tty": true}
		r := k.sh(
			`test -t 0 -a -t 1 -a -t 2 && tty > /dev/null && echo out && echo err > /dev/stderr && echo direct > /dev/tty && stty size; echo "$PAGER"`,
			tty,
			confinement,
		)
		equal(k.T, "stderr", r.prints("out\ndirect\n40 120\ncat\n").err, "err\n")
		k.sh("cat; cat /dev/tty; read x || echo ended", tty, confinement).prints("ended\n")
		k.sh(`for i in 1 2 3; do read -r -n1 key || echo "ended$key"; done`, tty, confinement, inBash).
			prints("ended\nended\nended\n")
		k.sh(`python3 -c 'import select; select.select([0], [], []); print("woken")'`, tty, confinement).prints("woken\n")
		k.sh("cat", tty, confinement, object{"stdin": "a\r\n\x04b"}).prints("a\r\n\x04b")
		equal(k.T, "the bytes", len(k.sh("head -c 1000000 /dev/zero", tty, confinement).succeeds().out), 1000000)
		equal(k.T, "the summary", k.sh(`echo '{"summary":"done"}'`, tty, confinement).Summary, "done")
		r = k.cancelOnOutput(shell("trap 'echo term; exit' TERM; echo up; "+block, tty, confinement, endlessGrace))
		equal(k.T, "stdout", r.fails(shared.CodeCancelled).out, "up\nterm\n")
		k.sh("test -t 1", confinement).fails(shared.CodeExitNonzero)
	}
	test(newKit(t), nil)
	inEitherSandbox(t, func(k *kit) { test(k, sandboxed) })
}
