//go:build linux

package plugin

import (
	"fmt"
	"os"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSandboxHome(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		k.write("../dotfiles/gitconfig", "[user]\nname = Job\n")
		k.must(os.Symlink("dotfiles/gitconfig", k.dir+"/.gitconfig"))
		k.write("../.cache/other/f", "")
		k.write("../.ssh/key", "")
		grants := object{"sandbox.read": "~/.gitconfig", "sandbox.write": "~/.cache/tool"}
		k.send(k.withHome(shell(`git config user.name; touch ~/.cache/tool/kept ~/.cache/dropped ~/dropped; ls -A ~ ~/.cache | grep -v : | LC_ALL=C sort | xargs`, grants))).
			prints("Job\n.cache .gitconfig dotfiles dropped dropped tool work\n")
		equal(k.T, "what is kept",
			fmt.Sprint(exists(k.dir+"/.cache/tool/kept"), exists(k.dir+"/.cache/dropped"), exists(k.dir+"/dropped")),
			"true false false")
		k.send(k.withHome(shell("echo $HOME", object{"sandbox.read": "~"}))).prints(k.dir + "\n")
	})
}

func TestSandboxHomeHasOnePath(t *testing.T) {
	k := inNamespaces(t)
	k.send(k.withHome(shell("echo $HOME", sandboxed))).prints(k.dir + "\n")
}

func TestSandboxHomeCanLast(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		lasting := object{"sandbox.home": "../state", "sandbox.read": "~/.gitconfig"}
		k.write("../.gitconfig", "[user]\nname = Job\n")
		k.send(k.withHome(shell("echo one > ~/f", lasting))).succeeds()
		k.send(k.withHome(shell("cat ~/f; echo $HOME; git config user.name", lasting))).
			prints("one\n" + k.dir + "/state\nJob\n")
	})
}

func TestSandboxSavesAGrantedFileThatIsRenamedIntoPlace(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		login, settings := k.write("../.tool/login", "old\n"), k.write("../.settings", "old\n")
		grants := object{"sandbox.write": "~/.tool/login", "sandbox.read": "~/.settings"}
		k.send(k.withHome(shell("echo new > ~/.tool/t && mv ~/.tool/t ~/.tool/login; echo new > ~/t; mv -f ~/t ~/.settings; cat ~/.tool/login", grants))).
			prints("new\n")
		equal(k.T, "the files", k.read(login)+k.read(settings), "new\nold\n")
	})
}

func TestSandboxRunsAPackagesCommand(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		k.write("../app/private", "")
		k.write("../app/node_modules/dependency/data", "found\n")
		k.write("../app/node_modules/tool/cli", "#!/bin/sh\ncd \"${0%/*}\"; cat ../dependency/data; ! cat ../../private\n")
		k.must(os.Mkdir(k.dir+"/app/node_modules/.bin", 0o755))
		k.must(os.Symlink("../tool/cli", k.dir+"/app/node_modules/.bin/tool"))
		k.run(object{"command": "../app/node_modules/.bin/tool", "sandbox": true}).prints("found\n")
	})
}

func TestSandboxNamesTheGrantsThatGitNeeds(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		k.write("../.gitconfig", "[user]\nname = Job\nemail = job@example.com\n")
		k.sh("git init -q . && git config user.useConfigOnly true && mkdir below").succeeds()
		k.send(k.withHome(shell("git commit --allow-empty -m first", sandboxed))).
			fails(shared.CodeExitNonzero, ".gitconfig", "sandbox.read")
		k.send(k.withHome(shell("git status", sandboxed, object{"cwd": "below"}))).
			fails(shared.CodeExitNonzero, k.work, "sandbox.write")
	})
}
