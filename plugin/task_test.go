//go:build linux

package plugin

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) withTask(config any, context, params string) shared.Request {
	req := k.request(config)
	req.Context, req.Params = []byte(context), []byte(params)
	return req
}

func TestTaskArrivesAsText(t *testing.T) {
	k := newKit(t)
	req := k.withTask(
		shell(
			`echo "$PAPERCLIP_TASK_TITLE|$PAPERCLIP_ANSWER|$PAPERCLIP_OUTCOME|$PAPERCLIP_ANSWER_TEXT|$PAPERCLIP_ATTEMPT"; cat - "$PAPERCLIP_TASK_FILE"`,
			object{"stdin": "Do it.", "taskOnStdin": true},
		),
		`{"paperclipIssue":{"title":"Load $(orders)","description":"Use made-up-run-token."},"paperclipWakeComment":{"body":"Only the EU."}}`,
		"",
	)
	req.Answer = shared.Answer{Key: "yes", Text: "But be quick.", Outcome: shared.OutcomeAnswered}
	const task = "# Load $(orders)\n\nUse ***.\n\n## Comment\n\nOnly the EU.\n\n## Answer\n\nyes\n\nBut be quick.\n"
	k.send(req).prints("Load $(orders)|yes|answered|But be quick.|1\nDo it.\n" + task + task)
	k.sh(`echo "${PAPERCLIP_TASK_FILE-none}"; cat`, object{"taskOnStdin": true}).prints("none\n")
}

func TestParametersBecomeVariables(t *testing.T) {
	k := newKit(t)
	const params = `{"batch":1,"variables":{"runDate":"$(x) 'y'","n":1.50,"dry-run":true,"empty":"","none":null,"list":[1]}}`
	r := k.send(
		k.withTask(shell(`env | grep ^PAPERCLIP_PARAM_ | cut -c17- | LC_ALL=C sort; cp "$PAPERCLIP_CONTEXT_FILE" context`),
			"", params),
	)
	r.prints("DRY_RUN=true\nEMPTY=\nLIST=[1]\nN=1.50\nRUNDATE=$(x) 'y'\n")
	equal(t, "params in the context file", gjson.Get(k.read(k.work+"/context"), "params").Raw, params)
}

func TestNoTaskTextFailsARunAndNoParameterIsLeftOut(t *testing.T) {
	k := newKit(t)
	huge := strings.Repeat("x", 3<<20)
	var many, large []string
	for i := range 50_000 {
		many = append(many, fmt.Sprintf(`"p%d":1`, i))
		if i < 80 {
			large = append(large, fmt.Sprintf(`"p%d":"%s"`, i, huge[:100_000]))
		}
	}
	for params, cause := range map[string]string{
		`{"variables":{"a":"` + huge + `"}}`:                                      `"a" has 3145728 bytes`,
		`{"variables":{"a":"\u0000\ud800"}}`:                                      `"a" holds NUL`,
		`{"variables":{"a":1,"A":2}}`:                                             `"a" and "A" would both be PAPERCLIP_PARAM_A`,
		`{"variables":{` + strings.Join(many, ",") + `}}`:                         "more than 256",
		`{"variables":{` + strings.Join(large, ",") + `}}`:                        "the parameters, args and env are too large",
		`{"a":` + strings.Repeat("[", 99_999) + strings.Repeat("]", 99_999) + "}": "nested too deeply",
	} {
		equal(t, "whether it did not start",
			k.send(k.withTask(shell("true"), "{}", params)).fails(shared.CodeInvalidConfig, cause).NotStarted, true)
	}
	context := `{"paperclipIssue":{"title":"\u0000` + huge + `","description":"\udc00"}}`
	k.send(k.withTask(shell("true"), context, `{"variables":{"b=\u0000\n":3,"":4}}`)).succeeds()
	contains(t, "the warnings", k.send(k.withTask(shell("true"), "{}", "[1]")).succeeds().warnings, "not a JSON object")
}

func TestProgressIsMaskedPlainAndCountsAsOutput(t *testing.T) {
	k := newKit(t)
	var lines []string
	line := `f=$PAPERCLIP_PROGRESS_FILE; await() { until [ -e seen$1 ]; do sleep 0.05; done; }
		printf 'old\n\033[1mtoken %s\033[0m\n\n' "$PAPERCLIP_API_KEY" >> "$f"; await 1
		printf 'half made-up-run' > "$f"; await 2
		for i in $(seq 12); do echo same > "$f"; sleep 0.2; done; echo last > "$f"`
	result, _ := k.adapter.Execute(t.Context(), k.request(shell(line, object{"idleTimeoutSec": 1.5})),
		func(event shared.Event) {
			if event.Progress != "" {
				lines = append(lines, event.Progress)
				k.write(fmt.Sprint("seen", len(lines)), "")
			}
		})
	equal(t, "the error", result.ErrorMessage, "")
	equal(t, "the progress", strings.Join(slices.Compact(lines), "|"), "token ***|half|same|last")
}

func TestProgressFileIsNotTrusted(t *testing.T) {
	k := newKit(t)
	k.write("outside", "outside\n")
	for _, action := range []string{`ln -s "$PWD/outside"`, "ln outside", "mkfifo"} {
		result, _ := k.adapter.Execute(t.Context(), k.request(shell(action+` "$PAPERCLIP_PROGRESS_FILE"`)),
			func(event shared.Event) {
				equal(t, "the progress after "+action, event.Progress, "")
			})
		equal(t, "the error", result.ErrorMessage, "")
	}
}

func TestQuestionSubtasksAndStatusAreAResult(t *testing.T) {
	k := newKit(t)
	for _, field := range []string{
		`"question":{"choices":[{"key":"y"}],"prompt":"Go on?"}`, `"subtasks":[{"title":"Check","description":"It.","assigneeAgentId":"a"}]`, `"taskStatus":"blocked"`,
	} {
		encoded, _ := json.Marshal(k.report("{" + field + "}").succeeds().Result)
		contains(t, "the result", string(encoded), field)
	}
	const data = `{"question":"Why?","attachments":[{"text":"hi"}],"subtasks":[1],"taskStatus":"COMPLETED"}`
	equal(t, "the summary of other JSON", k.report(data).Summary, data)
	own := k.report(`{"summary":"s","question":"Why?","attachments":[{"text":"hi"}],"subtasks":3,"taskStatus":{"open":2}}`).
		succeeds()
	equal(t, "the warnings about a script's own keys", own.warnings, "")
}

func TestResultThatCannotBeHonouredFailsAndKeepsItsCost(t *testing.T) {
	k := newKit(t)
	question := func(prompt, key string) string {
		return fmt.Sprintf(`"question":{"prompt":"%s","choices":[{"key":"%s"}]}`, prompt, key)
	}
	for field, named := range map[string]string{
		`"subtasks":[{"title":"a"},{"title":" "}]`:                                "subtasks[1] has no title",
		`"subtasks":[{"title":"a"},"b"]`:                                          "subtasks[1] must be like",
		`"subtasks":{"title":"a"}`:                                                "subtasks must be a list",
		`"subtasks":[` + strings.Repeat(`{"title":"a"},`, 500) + `{"title":"a"}]`: "501 entries",
		`"taskStatus":"open"`:                                                     `taskStatus is "open"`,
		`"attachments":["a",5]`:                                                   "attachments must be",
		`"exitCode":1.5`:                                                          "exitCode must be",
		question(strings.Repeat("x", 4001), "y"):                                  "4001 characters",
		question(strings.Repeat("😀", 2001), "y"):                                  "4002 characters",
		question("?", `y\u0000`):                                                  "without NUL",
	} {
		r := k.report(`{"summary":"Kept.","costUsd":0.5,`+field+`}`).fails(shared.CodeInvalidResult, named)
		if r.CostUSD == nil || r.Summary != "Kept." || r.Question != nil || r.Subtasks != nil || r.TaskStatus != "" {
			t.Errorf("%.100s gave %+v", field, r.Result)
		}
	}
	k.report(`{'summary': 'Split', 'subtasks': [{'title': 'a'}]}`).fails(shared.CodeInvalidResult, "line 1, column 2")
	for content, named := range map[string]string{"": "is empty", "[]": "one JSON object", `{"subtasks":3}`: "subtasks", `{"costUsd":1.2`: "not valid JSON"} {
		r := k.sh(`echo '{"costUsd":0.5}'; cat > "$PAPERCLIP_RESULT_FILE"`, object{"stdin": content}).
			fails(shared.CodeInvalidResult, named)
		if r.CostUSD != nil && *r.CostUSD != 0.5 {
			t.Errorf("%q cost %v", content, *r.CostUSD)
		}
	}
	torn := k.sh(`printf '{"costUsd":2,"summary":"Loa' > "$PAPERCLIP_RESULT_FILE"`).fails(shared.CodeInvalidResult)
	equal(t, "the cost in a torn file", *torn.CostUSD, 2)
	contains(t, "what is left out",
		fmt.Sprint(k.sh(`: > "$PAPERCLIP_RESULT_FILE"; exit 3`).fails(shared.CodeExitNonzero).LeftOut), "is empty")
}

func TestResultIsReadAsItIsMeant(t *testing.T) {
	k := newKit(t)
	for text, want := range map[string]shared.TaskStatus{"Blocked": shared.TaskBlocked, "in-review": shared.TaskInReview, "In Review": shared.TaskInReview, " DONE": shared.TaskDone} {
		equal(t, text, k.report(`{"taskStatus":"`+text+`"}`).succeeds().TaskStatus, want)
	}
	for _, field := range []string{`"exitCode":"2"`, `"errorMessage":true`, `"errorMessage":{"code":5}`, `"errorMessage":["bad row"]`, `"timedOut":"true"`} {
		k.report(`{"summary":"s",` + field + `}`).fails(shared.CodeReportedFailure)
	}
	for _, field := range []string{`"exitCode":"0"`, `"errorMessage":false`, `"errorMessage":null`, `"errorMessage":" "`, `"errorMessage":[]`, `"subtasks":[]`} {
		k.report(`{"summary":"s",` + field + `}`).succeeds()
	}
	equal(t, "a quoted cost", *k.report(`{"costUsd":"0.25"}`).CostUSD, 0.25)
}

func TestTaskKeys(t *testing.T) {
	k := newKit(t)
	k.run(object{"commandLine": "printf '%s|' 'a b'\r\n$HOME", "extraArgs": "c", "runOn": "task, manual", "safeToRepeat": "true"}).
		prints("a b|$HOME|c|")
	k.run(object{"commandLine": "echo a | tr a b", "shell": true}).prints("b\n")
	k.refuses(object{"commandLine": "true", "command": "true"}, shared.CodeInvalidConfig, "keep one")
	k.refuses(shell("true", object{"runOn": []string{"tasks"}}), shared.CodeInvalidConfig, "runOn", "timer")
}
