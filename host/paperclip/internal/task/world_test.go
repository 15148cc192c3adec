package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// endings are the ways in which a job can end.
var endings = map[string]shared.Result{
	"success":      {},
	"files":        {},
	"refused file": {},
	"done":         {TaskStatus: shared.TaskDone},
	"review":       {TaskStatus: shared.TaskInReview},
	"blocked":      {TaskStatus: shared.TaskBlocked},
	"question":     {Question: []byte(`{"prompt":"Go on?","choices":[{"key":"yes"}]}`)},
	"subtasks":     {Subtasks: []shared.Subtask{{Title: "One", AssigneeAgentID: "b"}, {Title: "Two"}}},
	"bad subtask":  {Subtasks: []shared.Subtask{{Title: "One", AssigneeAgentID: "b"}, {Title: "Refused"}}},
	"failure":      {ErrorCode: shared.CodeExitNonzero, ExitCode: new(1)},
	"tempfail":     {ErrorCode: shared.CodeExitNonzero, ExitCode: new(75)},
}

// rareEndings are left out of the generated tests.
var rareEndings = map[string]shared.Result{"adjusted": {Subtasks: []shared.Subtask{{Title: "Adjusted"}}}}

// job is one start of the command.
type job struct {
	run, ending, reason string
	req                 shared.Request
	// wasCut is true when its run was cancelled, or its host died before the result was stored.
	wasCut bool
}

// world is a model, a host, and what befalls them.
type world struct {
	shared.Adapter
	mu sync.Mutex
	*model
	config, dir, token     string
	ending, retryNotBefore string
	// troubles come one at each call, and at the command's start.
	troubles []string
	// crossesWrite befalls as the next write of a task arrives, which then lands ten seconds later.
	crossesWrite string
	jobs         []job
	// words counts what people did that may start the command, and moved is their last change that must stand.
	words int
	moved string

	isDead bool
	calls  int
	// diskFaults counts the writes that are still to fail. hadDiskFault is true once one of this wake's has.
	diskFaults        int
	hadDiskFault      bool
	hasComment        bool
	abort, lose, kill context.CancelFunc
	// image is the directory as it was when the host died.
	image string
}

func newWorld(dir, config string) *world {
	return &world{model: newModel(), dir: dir, config: config, words: 1}
}

func (*world) Describe(context.Context) (shared.Description, error) {
	return shared.Description{Type: "process"}, nil
}

func (w *world) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil || w.isDead {
		return shared.Refusal(shared.CodeCancelled, "Cancelled."), nil
	}
	w.befall(w.nextTrouble())
	w.jobs = append(w.jobs,
		job{req.RunID, w.ending, gjson.GetBytes(req.Context, "wakeReason").Str, req, ctx.Err() != nil || w.isDead})
	if ctx.Err() != nil {
		return shared.Result{ErrorCode: shared.CodeCancelled, ErrorMessage: "Cancelled."}, nil
	}
	for _, name := range map[string][]string{"files": {"a.csv", "b.csv"}, "refused file": {"a.exe", "b.csv"}}[w.ending] {
		sink.Send(shared.Event{Attachment: &shared.Attachment{Name: req.RunID + name, Data: []byte("same")}})
	}
	result, isCommon := endings[w.ending]
	if !isCommon {
		result = rareEndings[w.ending]
	}
	if req.State != nil {
		result.State = append(slices.Clone(req.State), req.RunID...)
	}
	result.RetryNotBefore = w.retryNotBefore
	result.Summary, result.CostUSD = `Summary C:\new of `+req.RunID+".", new(0.01)
	if result.ErrorCode != "" {
		result.ErrorMessage = "Cause of " + req.RunID + "."
	}
	return result, nil
}

func (w *world) nextTrouble() (trouble string) {
	if len(w.troubles) > 0 {
		trouble, w.troubles = w.troubles[0], w.troubles[1:]
	}
	return trouble
}

var errReset = errors.New("connection reset")

// RoundTrip carries a slow write out even if its caller has gone, as Paperclip does.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	crossing := ""
	if r.Method == http.MethodPatch {
		crossing, w.crossesWrite = w.crossesWrite, ""
		w.befall(crossing)
	}
	w.mu.Unlock()
	if crossing == "" {
		return w.answer(r)
	}
	answered := make(chan *http.Response, 1)
	time.AfterFunc(10*time.Second, func() {
		response, _ := w.answer(r.WithContext(context.Background())) //nolint:bodyclose // The caller does.
		answered <- response
	})
	select {
	case response := <-answered:
		return response, nil
	case <-r.Context().Done():
		return nil, errReset
	}
}

func (w *world) answer(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls++
	trouble := w.nextTrouble()
	w.befall(trouble)
	switch {
	case w.isDead, r.Context().Err() != nil:
		return nil, errReset
	case trouble == "502":
		return respond(502, nil), nil
	case trouble == "another cost":
		return respond(503, nil), nil
	case trouble == "429":
		return respond(429, nil), nil
	}
	status, answer := w.serve(r)
	if then, isAfter := strings.CutPrefix(trouble, "then "); isAfter {
		w.befall(then)
		return nil, errReset
	}
	return respond(status, answer), nil
}

// befall lets a person act, Paperclip restart, or the host die.
func (w *world) befall(what string) {
	task := w.task()
	switch what {
	case "comment":
		w.comment(task, "", "Why?")
		if !strings.Contains(w.config, "runOn") {
			w.words, w.moved = w.words+1, ""
		}
		w.hasComment = true
		if !w.isLive {
			w.reopen()
		}
		w.wake, w.interaction = "issue_commented", ""
	case "backlog", "cancelled", "todo":
		if task.status == what {
			return
		}
		w.move(task, "", what)
		if what == "todo" {
			w.words, w.moved, w.wake, w.isHeld = w.words+1, "", "issue_status_changed", false
		} else {
			w.moved = what
		}
		if what == "cancelled" && w.isLive {
			w.abort()
		}
	case "reassign":
		task.assignee, w.moved = "b", ""
		w.log(task, "", "issue.updated", object{"changes": object{"assigneeAgentId": object{"to": "b"}}})
		if w.isLive {
			w.abort()
		}
	case "accept", "reject", "withdraw":
		if row := w.pending(); row != nil {
			row["status"] = map[string]string{"accept": "accepted", "reject": "rejected", "withdraw": "cancelled"}[what]
			if row["kind"] == "ask_user_questions" && what != "withdraw" {
				row["status"], row["result"] = "answered", object{"answers": []object{{"optionIds": []string{"yes"}}}}
			}
			w.words, w.wake, w.interaction = w.words+1, "issue_commented", row["id"].(string)
		}
	case "finish child", "cancel child":
		if open := w.children("todo"); len(open) > 0 {
			w.move(open[0], "", map[string]string{"finish child": "done", "cancel child": "cancelled"}[what])
		}
	case "another cost":
		w.bills["another run"]++
	case "restart":
		if w.isLive {
			w.lose()
		}
	case "disk full":
		w.diskFaults = 4
	case "crash":
		if w.isLive && !w.isDead && !w.hadDiskFault { // What neither the disk nor Paperclip has, nobody can tell.
			w.isDead, w.image = true, w.dir+"'"
			_ = os.CopyFS(w.image, os.DirFS(w.dir))
			w.kill()
		}
	}
}

func (w *world) newRunner() *Runner {
	registry := runs.New(adapterdir.Dir(w.dir), hclog.NewNullLogger())
	registry.Close() // Its socket would keep the test's clock from advancing.
	alive, kill := context.WithCancel(context.Background())
	w.kill = kill
	return &Runner{
		Adapter:   w,
		Runs:      registry,
		Connected: context.Background(),
		Alive:     alive,
		Transport: w,
		WriteFile: w.writeFile,
	}
}

func (w *world) writeFile(path string, content io.Reader, mode fs.FileMode) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.diskFaults > 0 {
		w.diskFaults, w.hadDiskFault = w.diskFaults-1, true
		return syscall.ENOSPC
	}
	return adapterdir.WriteFile(path, content, mode)
}

// context checks the task out, as Paperclip does, and describes the wake.
func (w *world) context() []byte {
	task := w.task()
	if w.hasComment {
		w.reopen()
	}
	wake := object{"taskId": "t", "wakeReason": w.wake, "scheduledRetryAttempt": w.retry, "interactionId": w.interaction}
	wake["executionContinuation"] = object{"interactionOutcomes": task.interactions}
	if slices.Contains([]string{"todo", "backlog", "blocked", "in_progress"}, task.status) {
		task.status, task.descriptor, wake["paperclipHarnessCheckedOut"] = "in_progress", "", true
	}
	if w.wake != "transient_failure_retry" {
		w.retry = 0
	}
	w.wake, w.interaction, w.hasComment = "", "", false
	encoded, _ := json.Marshal(wake)
	return encoded
}

// step does the queued wake, and reports whether there was one.
func (w *world) step(ending string, troubles []string) bool {
	task := w.task()
	isStale := task.assignee != "a" || w.isHeld || !w.hasComment && (task.status == "done" || task.status == "cancelled")
	if w.wake == "" || isStale {
		w.wake = ""
		return false
	}
	id := fmt.Sprint("r", len(w.runs), "-")
	aborted, abort := context.WithCancel(context.Background())
	watched, lose := context.WithCancel(context.Background())
	defer abort()
	defer lose()
	w.runs[id], w.ending, w.troubles, w.isLive, w.abort = "running", ending, troubles, true, abort
	w.diskFaults, w.hadDiskFault = 0, false
	w.lose = func() {
		w.runs[id], w.isLive = "interrupted", false
		lose()
		if !strings.Contains(w.config, "surviveRestart") {
			abort()
		}
	}
	runner := w.newRunner()
	outcome := runner.Execute(aborted, watched, shared.Request{
		RunID:     id,
		Agent:     shared.Agent{ID: "a", CompanyID: "c"},
		APIURL:    "http://paperclip.test",
		AuthToken: cmp.Or(w.token, "made-up-token"),
		Config:    []byte(w.config),
		Context:   w.context(),
	}, Observer{})
	w.mu.Lock()
	w.record(id, outcome, aborted.Err() != nil)
	w.mu.Unlock()
	runner.Wait()
	if w.isDead {
		w.isDead, w.dir = false, w.image
		next := w.newRunner()
		next.Resume()
		next.Wait()
	}
	return true
}

// record is what Paperclip does with a result.
func (w *world) record(id string, outcome Result, wasAborted bool) {
	wasLive, task := w.isLive, w.task()
	w.isLive = false
	switch {
	case !wasLive, w.isDead:
		w.runs[id], w.isHeld = "interrupted", true
	case wasAborted:
		w.runs[id] = "cancelled"
	default:
		w.runs[id] = map[bool]string{true: "succeeded", false: "failed"}[outcome.ErrorCode == ""]
		if outcome.CostUSD != nil {
			w.bills[id]++
		}
		if !slices.ContainsFunc(task.comments, func(row object) bool { return row["createdByRunId"] == id }) {
			task.comments = append(task.comments,
				object{"createdByRunId": id, "body": gjson.GetBytes(outcome.ResultJSON, "finalResponse.text").Str})
		}
		w.isHeld = outcome.ErrorCode != "" && (!outcome.Repeatable || w.retry == 2)
		switch {
		case w.isHeld, w.wake != "":
		case outcome.ErrorFamily != "":
			w.wake, w.retry = "transient_failure_retry", w.retry+1
		case task.status == "in_progress":
			w.wake = "issue_continuation_needed"
		}
	}
}
