package deliver

import (
	"context"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/storable"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (d *Delivery) upload(ctx context.Context, index int, mayHaveHappened bool) error {
	file := d.Run.Files[index]
	if mayHaveHappened {
		rows, err := d.Task.Get(ctx, "issues", d.Task.ID, "attachments")
		if err != nil {
			return err
		}
		// Paperclip may respell a name. Then equal files are told apart by their number.
		alike := slices.DeleteFunc(rows.Array(), func(row gjson.Result) bool { return row.Get("sha256").Str != file.SHA256 })
		isNamed := func(name string) func(gjson.Result) bool {
			return func(row gjson.Result) bool { return row.Get("originalFilename").Str == name }
		}
		isPlain := !strings.ContainsFunc(file.Name, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' || r == '/' })
		if slices.ContainsFunc(alike, isNamed(file.Name)) || !isPlain && len(alike) > d.earlierCopies(index) {
			return nil
		}
	}
	content, err := os.Open(d.Claim.FilePath(index))
	if err != nil {
		return err
	}
	defer content.Close()
	return d.Task.Upload(ctx, file.Name, file.ContentType, content, file.Size, "companies", d.Task.CompanyID, "issues", d.Task.ID, "attachments")
}

func (d *Delivery) earlierCopies(index int) (count int) {
	for _, file := range d.Run.Files[:index] {
		if file.SHA256 == d.Run.Files[index].SHA256 {
			count++
		}
	}
	return count
}

func (d *Delivery) comment(ctx context.Context, taskID, text string, mayHaveHappened bool) error {
	if mayHaveHappened {
		rows, err := d.Task.List(ctx, url.Values{"limit": {"500"}}, "issues", taskID, "comments")
		// It may have been posted before the run was known to be late, by Paperclip too.
		start := strings.Map(storable.Rune, strings.TrimSpace(strings.TrimSuffix(text, plan.LateNote(d.Run.ID))))
		if err != nil || slices.ContainsFunc(rows.Array(), func(row gjson.Result) bool {
			return row.Get("createdByRunId").Str == d.Run.ID && strings.HasPrefix(string(issue.Unescape([]byte(row.Get("body").Str))), start)
		}) {
			return err
		}
	}
	_, err := d.Task.Call(ctx, http.MethodPost, api.Object{"body": issue.Escape(text)}, "issues", taskID, "comments")
	return err
}

var confirmations = map[issue.Status]string{
	issue.InReview: "Please review this run's result.",
	issue.Blocked:  "This task is blocked. Confirm when it can go on.",
}

func (d *Delivery) ask(ctx context.Context, step plan.Step) error {
	kind, payload := "request_confirmation", api.Object{"prompt": confirmations[step.Status]}
	if step.Status == "" {
		question, err := shared.ParseQuestion(d.Run.Result.Question)
		if err != nil {
			return err
		}
		var options []api.Object
		for _, choice := range question.Choices {
			options = append(options, api.Object{"id": choice.Key, "label": choice.Label})
		}
		if options == nil {
			options = []api.Object{{"id": issue.TextOption, "label": "Type an answer", "freeText": true}}
		}
		kind, payload = "ask_user_questions", api.Object{"questions": []api.Object{
			{"id": "question", "prompt": question.Prompt, "selectionMode": "single", "required": true, "allowOther": len(question.Choices) == 0, "options": options},
		}}
	}
	payload["version"], payload["supersedeOnUserComment"] = 1, false // Or any comment would withdraw it.
	row, err := d.Task.Call(ctx, http.MethodPost, api.Object{
		"kind": kind, "continuationPolicy": "wake_assignee", "payload": payload, "idempotencyKey": kind + ":" + d.Run.ID,
	}, "issues", d.Task.ID, "interactions")
	if err == nil {
		d.made(step.Key, row.Get("id").Str)
	}
	return err
}
