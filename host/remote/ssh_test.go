//go:build targets && linux

package remote

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSSH(t *testing.T) {
	testMachine(t, testbed.SSHMachine(t), "agent", map[string]func(*kit){
		"logins":                       (*kit).survivesLogins,
		"confinement":                  (*kit).confines,
		"no way in":                    (*kit).namesRefusals,
		"twenty runs in one directory": (*kit).sharesFixedDirectory,
		"deleted files":                (*kit).removesOnlyItsOwnFiles,
		"the user's config":            (*kit).overridesConfig,
		"a dead master":                (*kit).passesDeadMaster,
	}, map[string]func(*kit){
		"a cancelled upload":      (*kit).leavesNoPartialFile,
		"MaxStartups":             (*kit).getsPastMaxStartups,
		"a damaged cache":         (*kit).replacesDamagedBinary,
		"a killed daemon":         (*kit).losesDaemon,
		"a slow link":             (*kit).usesSlowLink,
		"an outage in the upload": (*kit).resumesUpload,
		"a kill in an outage":     (*kit).stopsAfterOutage,
		"a withdrawn key":         (*kit).logsInSeldom,
		"the recipes":             (*kit).followsRecipes,
	})
}

func (k *kit) survivesLogins() {
	const text = "it's \"$HOME\" `x` !1 \\ \\\\ {a,b} * ~ #\n(ö)"
	for _, user := range []string{"agent", "fish", "tcsh", "noisy", "noexec", "swapped", "full"} {
		other := newKit(k.TB, k.machine, user)
		other.prints(other.run(other.shell("", object{"args": []string{"-c", `id -un; printf %s "$0"`, text}})),
			user+"\n"+text)
	}
	other := newKit(k.TB, k.machine, "readonly")
	other.prints(other.run(other.shell("loader")), "loaded in /home/readonly\n")
	other = newKit(k.TB, k.machine, "agent", object{"dir": "/tmp"})
	other.fails(other.run(other.shell("true")), shared.CodeTargetUnavailable, "may not hold programs")
}

func (k *kit) confines() {
	k.prints(k.run(k.shell(`touch mine /home/agent/theirs 2> /dev/null; ls; ulimit -n`,
		object{"sandbox": true, "limits": object{"openFiles": 77}})), "mine\n77\n")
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
	other.prints(other.run(other.shell(
		`f=$(ls -t ~/.cache/*/bin/???????????????????? | head -n 1); [ "${f##*/}" = "$(sha256sum < $f | head -c 20)" ] && echo whole`,
	)), "whole\n")
}

func (k *kit) losesDaemon() {
	k.fails(k.execute(k.Context(), k.shell("echo began; sleep 9004"), func() { k.killThere(daemons) }),
		shared.CodeTargetLost, "may still be running")
	if left := k.there(processes("sleep 9004")); left != "" {
		k.Errorf("the result came while the command ran: %s", left)
	}
	k.prints(k.run(k.shell("echo again")), "again\n")
}

const daemons = "paperclip-adapter-[0-9]+/bin/[0-9a-f]+ .daemon"

// configure puts lines before the others of ssh's config, and returns the file.
func (k *kit) configure(lines ...string) string {
	file := k.entry["configFile"].(string)
	rest, err := os.ReadFile(file)
	k.must(err)
	k.must(os.WriteFile(file, append([]byte(strings.Join(lines, "\n")+"\n"), rest...), 0o644))
	return file
}

func (k *kit) overridesConfig() {
	k.configure("StdinNull yes", "SessionType none", "ForkAfterAuthentication yes", "RequestTTY force",
		"RemoteCommand top")
	k.prints(k.run(k.shell("echo in")), "in\n")
	const old = "#!/bin/sh\ncase $* in *StdinNull*) exec ssh -o Newer=no \"$@\";; esac; exec ssh -o StdinNull=no -o SessionType=default -o ForkAfterAuthentication=no \"$@\""
	k.set(object{"ssh": k.write(k.work+"/old-ssh", old)})
	k.prints(k.run(k.shell("echo in")), "in\n")
}

// The master's own connection goes through a relay, which is then stopped. New logins do not.
func (k *kit) passesDeadMaster() {
	file := k.configure("ControlMaster auto", "ControlPath "+k.dir+"/master", "ControlPersist 100")
	relay := `ProxyCommand=sh -c 'echo $$ > ` + k.dir + `/relay; exec ssh -F ` + file + ` -o ControlPath=none -W 127.0.0.1:22 agent@far'`
	master := exec.CommandContext(k.Context(), "ssh", "-F", file, "-N", "-o", "ControlPersist=no", "-o", relay,
		"agent@far")
	k.must(master.Start())
	defer func() { _, _ = master.Process.Kill(), master.Wait() }()
	testbed.Until(k, "the master",
		func() bool { return exec.Command("ssh", "-F", file, "-O", "check", "agent@far").Run() == nil })
	text, _ := os.ReadFile(k.dir + "/relay")
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	k.must(err)
	defer func() { _ = syscall.Kill(pid, syscall.SIGKILL) }()

	k.set(object{"disconnectSec": 20})
	k.prints(k.execute(k.Context(), k.shell(`echo "${SSH_CLIENT%% *}"; cat; echo done`), func() {
		_ = syscall.Kill(pid, syscall.SIGSTOP)
	}), "127.0.0.1\ndone\n")
	k.set(object{"disconnectSec": 21}) // That makes it another target, with a first login of its own.
	k.prints(k.run(k.shell("echo again")), "again\n")
}

func (k *kit) usesSlowLink() {
	testbed.Slow(k)
	k.prints(k.run(k.shell("true")), "")
	defer k.machine.Throttle(k, "64kbit")()
	k.prints(k.run(k.shell("seq 40000")), numbers(40_000))
}

func (k *kit) resumesUpload() {
	testbed.Slow(k)
	k.prints(k.run(k.shell("true")), "")
	k.write(k.work+"/data", numbers(3_000_000))
	time.AfterFunc(35*time.Second, k.machine.Cut(k)) // The outage's length is what is tested.
	k.prints(k.run(k.shell("wc -l < data; ls -A", object{"files": "data"})), "3000000\ndata\n")
}

func (k *kit) stopsAfterOutage() {
	testbed.Slow(k)
	req, restore := k.shell("echo began; sleep 9006"), func() {}
	o := k.execute(k.Context(), req, func() {
		restore = k.machine.Cut(k)
		k.killCarriers()
		k.awaitState("disconnected")
		_, _ = k.Stop(k.Context(), req.RunID, true)
	})
	k.Close()
	restore()
	k.fails(o, shared.CodeTargetLost, "may run until the link is back")
	k.until("the command to end", processes("sleep 9006"))
}

func (k *kit) logsInSeldom() {
	testbed.Slow(k)
	k.set(object{"disconnectSec": 9})
	const count = `grep -c "authenticating user agent" /opt/state/sshd.log || true`
	before, _ := strconv.Atoi(k.there(count))
	o := k.execute(k.Context(), k.shell("echo began; sleep 9007"), func() {
		k.there("mv /opt/state/id.pub /opt/state/withdrawn")
		k.killCarriers()
	})
	k.there("mv /opt/state/withdrawn /opt/state/id.pub")
	k.fails(o, shared.CodeTargetLost, "Permission denied")
	if after, _ := strconv.Atoi(k.there(count)); after == before || after-before > 4 {
		k.Errorf("%d logins were refused", after-before)
	}
}
