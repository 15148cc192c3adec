//go:build linux

package plugin

import (
	"fmt"
	"os"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) joins(more ...object) {
	k.Helper()
	file := k.write("../kept/0", "a,b\n")
	k.must(os.Chmod(k.dir+"/kept", 0o700))
	req := k.request(shell(
		`cat "$PAPERCLIP_INPUTS_DIR/orders.csv" "$PAPERCLIP_STATE_FILE"; echo changed > "$PAPERCLIP_INPUTS_DIR/orders.csv"
		sed "s|$PAPERCLIP_INPUTS_DIR||g" "$PAPERCLIP_SUBTASKS_FILE"; cat "$PAPERCLIP_INPUTS_DIR"/*/day.csv
		printf '\377made-up-run-token' > "$PAPERCLIP_STATE_FILE.new"; mv "$PAPERCLIP_STATE_FILE.new" "$PAPERCLIP_STATE_FILE"`,
		more...))
	req.Inputs, req.State = []shared.Input{{Name: "orders.csv", Path: file}}, []byte("7\n")
	req.Subtasks = []shared.SubtaskResult{
		{
			ID:           "k",
			Status:       "failed",
			Params:       []byte(`{"day":1}`),
			ErrorMessage: "No.",
			Inputs:       []shared.Input{{Name: "day.csv", Path: file}},
		},
	}
	r := k.send(req).
		prints("a,b\n7\n" + `[{"id":"k","title":"","params":{"day":1},"status":"failed","summary":"","resultJson":{},"errorMessage":"No.","inputsDir":"/subtask-001"}]` + "a,b\n")
	equal(k.T, "the state and the host's file", string(r.State)+k.read(file), "\xffmade-up-run-tokena,b\n")
}

func TestAJoinGetsItsFilesAndState(t *testing.T) {
	newKit(t).joins()
	inEitherSandbox(t, func(k *kit) { k.joins(sandboxed) })
	t.Run("user", func(t *testing.T) {
		k := newKit(t)
		k.openToAll()
		k.joins(object{"user": "nobody"})
	})
}

func TestOnlyASuccessHasAState(t *testing.T) {
	k := newKit(t)
	for line, code := range map[string]shared.ErrorCode{
		"exit 1": shared.CodeExitNonzero, `echo '{"errorMessage":"No."}'`: shared.CodeReportedFailure, `echo '{"subtasks":[{"title":""}]}'`: shared.CodeInvalidResult,
		`truncate -s 1048577 "$f"`: shared.CodeLimitExceeded, `rm "$f"`: shared.CodeInvalidResult, `ln -sf /etc/passwd "$f"`: shared.CodeInvalidResult, `truncate -s 1048576 "$f"`: "",
	} {
		req := k.request(shell(`f=$PAPERCLIP_STATE_FILE; echo new > "$f"; ` + line))
		req.State = []byte{}
		equal(t, "having a state after "+line, k.send(req).fails(code).State != nil, code == "")
	}
	k.refuses(shell("true", object{"state": true}), shared.CodeInvalidConfig, "this host keeps none")
}

func TestAMissingInputKeepsTheCommandFromStarting(t *testing.T) {
	k := newKit(t)
	for input, code := range map[shared.Input]shared.ErrorCode{
		{Name: "a", Path: "/nonexistent"}: shared.CodeSpawnFailed, {Name: "a", Path: "/dev/zero"}: shared.CodeSpawnFailed, {Name: "../a", Path: "/etc/passwd"}: shared.CodeInvalidConfig,
	} {
		req := k.request(shell("true"))
		req.Inputs = []shared.Input{input}
		equal(t, "not having started", k.send(req).fails(code).NotStarted, true)
	}
	k.sh(`ls -A "$PAPERCLIP_INPUTS_DIR"`, object{"inputs": "*"}).prints("")
	k.refuses(shell("true", object{"inputs": []string{"in/*.csv"}}), shared.CodeInvalidConfig, "inputs", "file names")
}

func TestSubtasksHaveParams(t *testing.T) {
	k := newKit(t)
	r := k.report(`{"onSubtaskFailure":"Continue","subtasks":[{"title":"A","assignee":"Worker","Params":{"id":9007199254740993,"q":"a<b"},"priority":1},{"title":"B","params":null,"priority":2}]}`).
		succeeds()
	equal(t, "the result", fmt.Sprintf("%s %s %s %d %d", r.OnSubtaskFailure, r.Subtasks[0].Assignee, r.Subtasks[0].Params,
		len(r.Subtasks[1].Params), len(r.LeftOut)), `continue Worker {"id":9007199254740993,"q":"a<b"} 0 1`)
	for rest, want := range map[string]string{
		`"params":[1]}]`: "not an object", `"params":{"a":"\u0000"}}]`: "NUL", `"params":{"a":"made-up-run-token"}}]`: "a secret", `"params":{}}],"onSubtaskFailure":"skip"`: "wait or continue",
	} {
		k.report(`{"subtasks":[{"title":"A",`+rest+"}").fails(shared.CodeInvalidResult, want)
	}
}

func TestFilesBesideTheStateAreNeverDroppedInSilence(t *testing.T) {
	k := newKit(t)
	run := func(line string) run {
		req := k.request(shell(line))
		req.State = []byte{}
		return k.send(req)
	}
	const load = `python3 -c 'import os, sqlite3
db = sqlite3.connect(os.environ["PAPERCLIP_STATE_FILE"])
db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(a); INSERT INTO t VALUES (1)")
%s'`
	equal(t, "the state",
		len(run(fmt.Sprintf(load, "os._exit(0)")).fails(shared.CodeInvalidResult, "state-wal", "Close the database").State),
		0)
	contains(t, "the state", string(run(fmt.Sprintf(load, "db.close()")).succeeds().State), "CREATE TABLE t")
	r := run(`f=$PAPERCLIP_STATE_FILE; echo 1 | tee "$f" "$f.bak"; : > "$f.lock"`).succeeds()
	equal(t, "what is left out", fmt.Sprint(r.LeftOut),
		"[Only the state file is saved, and not what was left beside it: state.bak.]")
}
