//go:build linux

package plugin

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// attached returns a run's attachments as "NAME TYPE CONTENT|...", and its warnings.
func (k *kit) attached(config object) (files, warnings string) {
	_, err := k.adapter.Execute(k.Context(), k.request(config), func(event shared.Event) {
		if file := event.Attachment; file != nil {
			files += fmt.Sprintf("%s %s %.9s|", file.Name, file.ContentType, strings.TrimSpace(string(file.Data)))
		}
		warnings += event.Warning
	})
	k.must(err)
	return files, warnings
}

func TestAttachmentsComeFromConfigAndResultAfterAFailureToo(t *testing.T) {
	k := newKit(t)
	files, warnings := k.attached(shell(`mkdir -p out/deep; echo a > out/a.csv; echo b > out/deep/b.csv; echo c > 'c[1].md'; printf '\0d' > d.unknown
		e=$(dirname "$PAPERCLIP_RESULT_FILE")/e.json; echo 5 > "$e"
		echo '{"attachments":["c[1].md","out/a.csv","d.unknown","'$e'"]}'; exit 1`, object{"attachments": "out/**/*.csv", "cwd": "odd[dir]"}))
	equal(t, "the files", files, "a.csv text/csv a|b.csv text/csv b|c[1].md text/markdown c|d.unknown application/octet-stream \x00d|e.json application/json 5|")
	equal(t, "the warnings", warnings, "")
}

func TestAttachmentThatCannotGoIsLeftOutWithAWarning(t *testing.T) {
	k := newKit(t)
	for line, mention := range map[string]string{
		`true`:                                   "no such file",
		`: > f`:                                  "empty",
		`mkdir f`:                                "not a regular file",
		`mkfifo f`:                               "not a regular file",
		`ln -s /dev/zero f`:                      "not a regular file",
		`ln -s /proc/self/environ f`:             "empty",
		`truncate -s 10485761 f`:                 "10 MiB",
		`echo "a,$PAPERCLIP_API_KEY" > f`:        "holds a secret",
		`echo "$PAPERCLIP_API_KEY" | base64 > f`: "holds a secret",
	} {
		files, warnings := k.attached(shell("rm -rf f; "+line, object{"attachments": []string{"f", "none*"}}))
		equal(t, "the files after "+line, files, "")
		contains(t, "the warnings after "+line, warnings, mention, "none*: no file matches")
	}
	files, warnings := k.attached(shell("for i in $(seq 21); do echo $i > $i.txt; done", object{"attachments": "*.txt"}))
	equal(t, "the count", strings.Count(files, "|"), 20)
	contains(t, "the warnings", warnings, "may attach 20")
}

func TestSandboxAttachesOnlyWhatItCouldRead(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	k.write("../hidden/private.txt", "hidden")
	k.write("../shared/granted.txt", "granted")
	files, warnings := k.attached(shell(`ln -s ../hidden/private.txt link.txt; ln -s ../hidden dir; echo own > "$TMPDIR/own.txt"
		echo '{"attachments":["link.txt","../shared/*","'$TMPDIR'/*.txt"]}'`,
		object{"sandbox.read": "../shared", "attachments": []string{"../hidden/*", "dir/*", "../**/p*"}}))
	equal(t, "the files", files, "granted.txt text/plain granted|own.txt text/plain own|")
	contains(t, "the warnings", warnings, "link.txt: it is outside the sandbox")
	lacks(t, "the warnings", warnings, "private.txt")
}

func TestUserAttachesOnlyWhatItCouldRead(t *testing.T) {
	k := newKit(t)
	k.openToAll()
	k.must(os.Chmod(k.write("roots.txt", "root's"), 0o600))
	files, warnings := k.attached(shell("echo mine > mine.txt", object{"user": "nobody", "attachments": "*.txt"}))
	equal(t, "the files", files, "mine.txt text/plain mine|")
	contains(t, "the warnings", warnings, "roots.txt: permission denied")
}
