//go:build targets && linux

package remote

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) copiesFaithfully() {
	k.must(os.Chmod(k.write(k.work+"/app/lib/version", "3\n"), 0o440))
	k.write(k.work+"/app/.ruby-version", "")
	k.write(k.work+"/app/.git/HEAD", "")
	k.write(k.work+"/.top", "")
	k.write(k.work+"/beside", "")
	for name, to := range map[string]string{"lib64": "lib", "latest": "removed", "python": "/etc/passwd", "up": "../beside"} {
		k.must(os.Symlink(to, k.work+"/app/"+name))
	}
	for _, name := range []string{"app/lib/version", "app/lib"} {
		k.must(os.Chtimes(k.work+"/"+name, time.Time{}, time.Unix(1e9, 0)))
	}
	o := k.run(k.shell(
		`cd app; ls -A | xargs; for l in lib64 latest python; do readlink $l; done; stat -c '%a %Y' lib lib64/version`,
		object{"files": []string{"*", "!app/.git", "!beside"}}))
	k.prints(o, "latest lib lib64 python up\nlib\nremoved\n/etc/passwd\n755 1000000000\n440 1000000000\n")
	k.mentions(fmt.Sprint(o.warnings), "hidden names behind: .top, app/.ruby-version. ", "does not copy: app/up.")

	k.write(k.work+"/load.sh", "")
	k.mentions(fmt.Sprint(k.run(k.shell("", object{"args": []string{"load.sh"}})).warnings), `load.sh is a file here`)
	k.fails(k.run(k.shell("", object{"command": "./load.sh"})), shared.CodeCommandNotFound, `named in "files"`)
}

func (k *kit) bringsBackFiles() {
	o := k.run(k.shell(`seq 2000000 > dump; cd "$PAPERCLIP_OUTPUT_DIR"; for n in $(seq 10 30); do echo $n > $n; done`,
		object{"attachments": "dump"}))
	k.prints(o, "")
	kept := map[string]string{}
	for _, match := range regexp.MustCompile(`kept for a week as (\S+)\.`).FindAllStringSubmatch(fmt.Sprint(o.LeftOut), -1) {
		data, _ := os.ReadFile(match[1])
		kept[filepath.Base(match[1])] = string(data)
		defer os.RemoveAll(filepath.Dir(filepath.Dir(match[1])))
	}
	if len(o.attachments) != 20 || len(kept) != 2 || kept["30"] != "30\n" || kept["dump"] != numbers(2_000_000) {
		k.Errorf("%d files are attached and %d kept: %q", len(o.attachments), len(kept), o.LeftOut)
	}
	k.fails(k.run(k.shell("echo began; truncate -s 1025M huge", object{"attachments": "huge"})), shared.CodeLimitExceeded,
		"huge", "1 GiB")
}

func (k *kit) hasNoLocalPaths() {
	req := k.shell(
		`[ "$PAPERCLIP_WORKSPACE_CWD" = "$PWD" ] && echo "$PAPERCLIP_WORKSPACES_JSON"; env | grep -F "$0"; true`,
	)
	req.Config = []byte(strings.Replace(string(req.Config), "$0", k.work[:5]+`\"\"`+k.work[5:], 1))
	req.Context = encoded(object{
		"paperclipWorkspace":  object{"cwd": k.work, "worktreePath": k.work, "agentHome": k.work},
		"paperclipWorkspaces": []object{{"workspaceId": "w", "cwd": k.work}},
	})
	k.prints(k.run(req), `[{"workspaceId":"w"}]`+"\n")

	req = k.shell("echo ${MACHINE_SERVERS+here}", object{"target": "local"})
	req.Context = encoded(object{"paperclipEnvironment": object{"driver": "ssh", "name": "far"}})
	req.Requires = []string{shared.CapabilityTarget}
	k.prints(k.run(req), "here\n")
}

func (k *kit) sharesFixedDirectory() {
	const rows = 1_000_000
	fixed := object{"cwd": "/home/agent/shared", "files": "ids"}
	k.write(k.work+"/ids", strings.Repeat("1\n", rows))
	var runs sync.WaitGroup
	for range 20 {
		runs.Go(func() {
			k.prints(k.run(k.shell("for n in 1 2 3 4 5; do wc -l < ids; done | uniq", fixed)), fmt.Sprintln(rows))
		})
	}
	runs.Wait()
}

func (k *kit) removesOnlyItsOwnFiles() {
	fixed := object{"cwd": "/home/agent/own", "files": "app"}
	for _, name := range []string{"stays", "deleted", "edited", "turns", "empties/a", "used/a"} {
		k.write(k.work+"/app/"+name, "1")
	}
	k.prints(k.run(k.shell("echo 22 > app/edited; touch app/theirs app/used/theirs", fixed)), "")
	for _, name := range []string{"deleted", "edited", "turns", "empties", "used"} {
		k.must(os.RemoveAll(k.work + "/app/" + name))
	}
	k.write(k.work+"/app/turns/b", "")

	k.write(k.work+"/app/new.sh", "#!/bin/sh\n")
	report, err := k.Adapter("process").TestEnvironment(k.Context(), k.shell("", fixed, object{"command": "app/new.sh"}))
	k.must(err)
	k.mentions(fmt.Sprint(report.Checks), "Working directory: /home/agent/own ", "Executable: /home/agent/own/app/new.sh")
	k.there("cd /home/agent/own/app; test -e deleted; test ! -e new.sh")

	k.prints(k.run(k.shell("cd app; find . -mindepth 1 | sort | xargs", fixed)),
		"./edited ./new.sh ./stays ./theirs ./turns ./turns/b ./used ./used/theirs\n")
}

func (k *kit) leavesNoPartialFile() {
	const dir = "/home/agent/partial"
	k.must(os.Truncate(k.write(k.work+"/big", ""), 1<<30))
	ctx, cancel := context.WithCancel(k.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		defer cancel()
		k.there("until ls " + dir + "/.paperclip-upload-*; do sleep 0.02; done")
	})
	k.fails(k.execute(ctx, k.shell("true", object{"cwd": dir, "files": "big"}), nil), shared.CodeCancelled)
	k.until("the partial file to be removed", "ls -A "+dir)
}
