//go:build linux

package plugin

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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
	files, warnings := k.attached(
		shell(`mkdir -p out/deep; echo a > out/a.csv; echo b > out/deep/b.csv; echo c > 'c[1].md'; printf '\0d' > d.unknown
		e=$(dirname "$PAPERCLIP_RESULT_FILE")/e.json; echo 5 > "$e"
		echo '{"attachments":["c[1].md","out/a.csv","d.unknown","'$e'"]}'; exit 1`, object{"attachments": "out/**/*.csv", "cwd": "odd[dir]"}),
	)
	equal(
		t,
		"the files",
		files,
		"c[1].md text/markdown c|a.csv text/csv a|d.unknown application/octet-stream \x00d|e.json application/json 5|b.csv text/csv b|",
	)
	equal(t, "the warnings", warnings, "")
}

func TestAttachmentThatCannotGoIsLeftOutWithAWarning(t *testing.T) {
	k := newKit(t)
	for line, mention := range map[string]string{
		`true`:                                   "no such file",
		`: > f`:                                  "empty",
		`mkdir f`:                                "no file matches",
		`env | gzip > f`:                         "holds a secret",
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
	files, warnings := k.attached(
		shell(`ln -s ../hidden/private.txt link.txt; ln -s ../hidden dir; echo own > "$TMPDIR/own.txt"
		echo '{"attachments":["link.txt","../shared/*","'$TMPDIR'/*.txt"]}'`,
			object{"sandbox.read": "../shared", "attachments": []string{"../hidden/*", "dir/*", "../**/p*"}}),
	)
	equal(t, "the files", files, "granted.txt text/plain granted|own.txt text/plain own|")
	contains(t, "the warnings", warnings, "link.txt: it is outside the sandbox")
	lacks(t, "the warnings", warnings, "private.txt")
}

func TestUserAttachesOnlyWhatItCouldRead(t *testing.T) {
	k := newKit(t)
	k.openToAll()
	k.must(os.Chmod(k.write("roots.txt", "root's"), 0o600))
	files, warnings := k.attached(
		shell(`echo mine > mine.txt; echo '{"attachments":["*.txt"]}'`, object{"user": "nobody"}))
	equal(t, "the files", files, "mine.txt text/plain mine|")
	contains(t, "the warnings", warnings, "roots.txt: permission denied")
}

// names returns those of a run's attachments.
func (k *kit) names(line string, patterns ...string) string {
	var names []string
	files, _ := k.attached(shell(line, object{"attachments": patterns}))
	for file := range strings.SplitSeq(strings.TrimSuffix(files, "|"), "|") {
		name, _, _ := strings.Cut(file, " ")
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func TestConfigAttachesOnlyWhatThisRunWroteOrMovedThere(t *testing.T) {
	k := newKit(t)
	for i := range 25 {
		k.write(fmt.Sprintf("out/a%d.csv", i), "old")
	}
	k.write("staged/deep/moved.csv", "old")
	k.write("single.csv", "old")
	equal(t, "the files",
		k.names("echo new > out/z.csv; printf new > out/a1.csv; mv staged/deep out; mv single.csv out", "out/**/*.csv"),
		"a1.csv single.csv z.csv moved.csv")
	equal(t, "the files of a run that wrote none", k.names("exit 1", "out", "out/z.csv"), "")
	equal(t, "the files that a result names", k.names(`echo '{"attachments":["out/z.*"]}'`), "z.csv")
}

func TestAttachmentPatterns(t *testing.T) {
	const tree = `mkdir -p out/.git out/eu out/us far; ln -s ../far out/linked; ln -s .. out/eu/up; : > out/empty.csv
		echo x | tee out/.env out/.git/config out/total.csv out/eu/day.csv out/us/day.csv out/us/people.csv far/remote.csv`
	for patterns, want := range map[string]string{
		"out/**": "eu-day.csv remote.csv total.csv people.csv us-day.csv",
		"out/us": "day.csv people.csv",
		"out/**/*.csv !people.csv !out/eu !out/linked/*": "total.csv day.csv",
		"out/.env out/.g*/*":                             ".env config",
		"out/{eu,us}/d*.csv":                             "eu-day.csv us-day.csv",
		"out/*/remote.csv":                               "remote.csv",
	} {
		got, wanted := strings.Fields(newKit(t).names(tree, strings.Fields(patterns)...)), strings.Fields(want)
		equal(t, patterns, fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(slices.Sorted(slices.Values(wanted))))
	}
	k := newKit(t)
	equal(t, "the file after many empty ones", k.names("touch $(seq 30); echo x > z", "*"), "z")
	files, warnings := k.attached(shell("echo y > y", object{"attachments": []string{strings.Repeat("{a,b}", 40), "y*"}}))
	equal(t, "the file after a glob that is too wide", files, "y text/plain y|")
	contains(t, "the warnings", warnings, "braces give more")
}

func TestFileThatWouldEndWithTheRunIsKept(t *testing.T) {
	k := newKit(t)
	t.Setenv("TMPDIR", k.dir)
	r := k.sh(`f=$(dirname "$PAPERCLIP_RESULT_FILE")/big.bin; truncate -s 11M "$f"; echo '{"attachments":["'$f'"]}'`).
		succeeds()
	kept, _ := filepath.Glob(k.dir + "/paperclip-runs-*/paperclip-kept-*/big.bin")
	if len(kept) != 1 {
		t.Fatalf("kept %q", kept)
	}
	contains(t, "what is left out", fmt.Sprint(r.LeftOut), "10 MiB", kept[0])
}

func TestNextRunCannotChangeAnAttachment(t *testing.T) {
	k := newKit(t)
	k.setPolicy(`{"maxConcurrentRuns": 1}`)
	// The second run has come and gone before the first one's second file is sent.
	var contents []string
	_, err := k.adapter.Execute(t.Context(), k.request(shell("echo first | tee a > b", object{"attachments": "a\nb"})),
		func(event shared.Event) {
			if event.Attachment != nil {
				contents = append(contents, string(event.Attachment.Data))
				k.sh("echo second | tee a > b").succeeds()
			}
		})
	k.must(err)
	equal(t, "the contents", fmt.Sprint(contents), "[first\n first\n]")
}

func TestAllOfTheOutputDirectoryIsAttached(t *testing.T) {
	const line = `cd "$PAPERCLIP_OUTPUT_DIR"; [ -z "$(ls -A)" ] && mkdir a b && echo 1 > a/x.csv && echo 2 > b/x.csv && echo 3 > .hidden.txt
		: > empty; ln -s gone dangling; exit 1`
	k := newKit(t)
	for _, sandboxed := range []bool{false, true} {
		if sandboxed {
			needsLandlock(t)
		}
		files, warnings := k.attached(shell(line, object{"sandbox": sandboxed}))
		equal(t, "the files", files, ".hidden.txt text/plain 3|a-x.csv text/csv 1|b-x.csv text/csv 2|")
		contains(t, "the warnings", warnings, "empty: it is empty", "dangling: no such file")
		files, warnings = k.attached(
			shell(`rmdir "$PAPERCLIP_OUTPUT_DIR"; echo '{"summary":"x"}' > "$PAPERCLIP_RESULT_FILE"; touch "$TMPDIR/x"`,
				object{"sandbox": sandboxed, "env": object{"TMPDIR": k.work}}),
		)
		equal(t, "what a run without the directory gives", files+warnings, "")
	}
}

func TestOldAttachmentIsNamedOnTheTask(t *testing.T) {
	k := newKit(t)
	k.write("report.csv", "old")
	contains(t, "what is left out", fmt.Sprint(k.sh("true", object{"attachments": "report.csv"}).LeftOut), "report.csv",
		"Older ones are skipped")
}

// beside runs second, on an adapter of its own, while the command of first is running. It returns the warnings of
// second.
func (k *kit) beside(first, second object) (warnings string) {
	other, ended := newKit(k.T), make(chan struct{})
	other.work = k.work
	ctx, cancel := context.WithCancel(k.Context())
	defer cancel()
	k.execute(ctx, k.request(shell("echo; exec sleep 600", first)), func(string) {
		go func() {
			defer close(ended)
			defer cancel()
			result, _ := other.adapter.Execute(k.Context(), other.request(shell("true", second)), func(event shared.Event) {
				if strings.HasPrefix(event.Warning, "Waiting") {
					warnings += event.Warning
					cancel()
				}
			})
			equal(k.T, "the second run's error", result.ErrorMessage, "")
		}()
	})
	<-ended
	return warnings
}

func TestRunsThatAttachFromOneDirectoryTakeTurns(t *testing.T) {
	k := newKit(t)
	k.write("out/deep/old", "")
	k.must(os.Symlink("out", filepath.Join(k.work, "link")))
	for patterns, waits := range map[[2]string]bool{
		{"day-*.csv", "day-*.csv"}: true, {"a.csv", "*.csv"}: true, {"**/*.csv", "new/deep/*.csv"}: true, {"out/deep/a.csv", "out"}: true,
		{"link/*.csv", "{other,out}/*.csv"}: true, {"*.csv", "out/*.csv"}: false, {"a/**", "b/**"}: false, {"*.csv", ""}: false,
	} {
		warnings := k.beside(object{"attachments": patterns[0]}, object{"attachments": patterns[1]})
		equal(t, fmt.Sprint("whether the second waits, of ", patterns), strings.Contains(warnings, "PAPERCLIP_OUTPUT_DIR"),
			waits)
	}

	var runs sync.WaitGroup
	for i := range 20 {
		runs.Go(func() {
			equal(t, "the files", k.names(fmt.Sprintf("echo 1 > day-%d.csv; sleep 0.02", i), "day-*.csv"),
				fmt.Sprintf("day-%d.csv", i))
		})
	}
	runs.Wait()
}

func TestRunThatWaitsForItsTurnCanBeCancelled(t *testing.T) {
	k := newKit(t)
	config := shell("echo; exec sleep 600", object{"attachments": "*.csv"})
	ctx, cancel := context.WithCancel(t.Context())
	k.execute(ctx, k.request(config), func(string) {
		result, _ := k.adapter.Execute(ctx, k.request(config), func(shared.Event) { cancel() })
		equal(t, "the waiting run", fmt.Sprint(result.ErrorCode, result.NotStarted), "cancelledtrue")
	})
	equal(t, "the next run's files", k.names("echo 1 > a.csv", "*.csv"), "a.csv")
}
