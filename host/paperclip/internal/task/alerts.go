package task

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/notify"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (t *Runner) outbox() notify.Outbox { return notify.OutboxOf(filepath.Dir(t.Runs.Dir())) }

// describeForAlert gives the run what only its wake knows, if anyone is to be told of it.
func (w *wake) describeForAlert(run *store.RunRecord) {
	if !w.outbox().IsConfigured() {
		return
	}
	run.Title = fmt.Sprintf("%.200s", w.masked(gjson.GetBytes(w.req.Context, "paperclipIssue.title").Str))
	for _, entry := range w.req.HostEnv {
		if address, isPublic := strings.CutPrefix(entry, "PAPERCLIP_API_URL="); isPublic {
			run.PublicURL = address
		}
	}
}

// alert leaves what the plan has to tell for the sender. Doing that again for the same run tells nobody twice.
func (t *Runner) alert(run *store.RunRecord, plan rules.Plan) {
	if plan.Alert == "" {
		return
	}
	view := *cmp.Or(run.View, &client.View{})
	event := notify.Event{
		ID: run.ID, Kind: string(plan.Alert), Agent: run.Agent.Name, Task: view.Name, Title: run.Title,
		Link: client.TaskPage(cmp.Or(run.PublicURL, run.APIURL), view.Name), Group: cmp.Or(run.TaskID, run.Agent.ID),
		Cause: cmp.Or(run.Result.ErrorMessage, run.Result.Summary),
	}
	if question, err := shared.ParseQuestion(run.Result.Question); err == nil && plan.Alert == rules.Asking {
		event.Cause = question.Prompt
	}
	if run.IsSubtask && len(view.Ancestors) > 0 {
		event.Group = view.Ancestors[0]
	}
	event.MayHaveSiblings = run.IsSubtask || len(run.TaskState.Subtasks) > 0
	if err := t.outbox().Add(event); err != nil {
		t.Runs.Logger().Warn("an alert could not be stored", "run", run.ID, "error", err)
	}
	t.alerts.Nudge()
}
