//go:build targets && linux

package remote

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSSH(t *testing.T) {
	testMachine(
		t,
		testbed.SSHMachine(t),
		"agent",
		map[string]func(*kit){
			"logins":      (*kit).survivesLogins,
			"confinement": (*kit).confines,
			"no way in":   (*kit).namesRefusals,
		},
		map[string]func(*kit){
			"MaxStartups":     (*kit).getsPastMaxStartups,
			"a damaged cache": (*kit).replacesDamagedBinary,
			"a killed daemon": (*kit).losesDaemon,
		},
	)
}

func (k *kit) survivesLogins() {
	const text = "it's \"$HOME\" `x` !1 \\ \\\\ {a,b} * ~ #\n(ö)"
	for _, user := range []string{"agent", "fish", "tcsh", "noisy", "noexec"} {
		other := newKit(k.TB, k.machine, user)
		other.prints(other.run(other.shell("", object{"args": []string{"-c", `id -un; printf %s "$0"`, text}})),
			user+"\n"+text)
	}
	other := newKit(k.TB, k.machine, "agent", object{"dir": "/tmp"})
	other.fails(other.run(other.shell("true")), shared.CodeTargetUnavailable, "may not hold programs")
}

func (k *kit) confines() {
	k.prints(
		k.run(
			k.shell(`touch mine /home/agent/theirs 2> /dev/null; ls; ulimit -n`,
				object{"sandbox": true, "limits": object{"openFiles": 77}}),
		),
		"mine\n77\n",
	)
	k.there("test ! -e /home/agent/theirs")
	k.fails(k.run(k.shell("id -un", object{"user": "fish"})), shared.CodeSandboxUnavailable, "root")
	root := newKit(k.TB, k.machine, "root")
	root.write(root.work+"/note", "")
	root.prints(root.run(root.shell("id -un; stat -c %U . note", object{"user": "fish", "files": "note"})),
		"fish\nfish\nfish\n")
}

func (k *kit) namesRefusals() {
	k.set(object{"destination": "stranger@far"})
	k.fails(k.run(k.shell("true")), shared.CodeTargetUnavailable, "Permission denied")
	k.set(object{"destination": "agent@far", "binary": k.write(k.work+"/other", "\x7fELF of another machine")})
	k.fails(k.run(k.shell("true")), shared.CodeTargetUnavailable, "does not run there")
	known, _ := filepath.Glob(k.dir + "/*known_hosts")
	k.write(known[0], "")
	k.fails(k.run(k.shell("true")), shared.CodeTargetUnavailable, "Host key verification failed")
}

// Targets that differ share no connection.
func (k *kit) getsPastMaxStartups() {
	entries := object{}
	for i := range 12 {
		entries[fmt.Sprint("far", i)] = object{"ssh": k.entry}
	}
	k.write(k.dir+"/targets.json", string(encoded(entries)))
	var runs sync.WaitGroup
	for name := range entries {
		runs.Go(func() { k.prints(k.run(k.shell("echo in", object{"target": name})), "in\n") })
	}
	runs.Wait()
	k.there("grep -q MaxStartups /opt/state/sshd.log")
}

func (k *kit) replacesDamagedBinary() {
	k.prints(k.run(k.shell("echo one")), "one\n")
	k.there(
		`for f in /home/agent/.cache/*/bin/????????????????????; do cp -p $f $f.new; echo x >> $f.new; mv $f.new $f; done`)
	other := newKit(k.TB, k.machine, "agent")
	other.prints(
		other.run(
			other.shell(
				`f=$(ls -t ~/.cache/*/bin/???????????????????? | head -n 1); [ "${f##*/}" = "$(sha256sum < $f | head -c 20)" ] && echo whole`,
			),
		),
		"whole\n",
	)
}

func (k *kit) losesDaemon() {
	k.fails(k.execute(k.Context(), k.shell("echo began; sleep 9004"), func() { k.killThere(daemons) }),
		shared.CodeTargetLost)
	if left := k.there(processes("sleep 9004")); left != "" {
		k.Errorf("the result came while the command ran: %s", left)
	}
	k.prints(k.run(k.shell("echo again")), "again\n")
}

const daemons = "paperclip-adapter-[0-9]+/bin/[0-9a-f]+ .daemon"
