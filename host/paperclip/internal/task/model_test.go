package task

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

type object = map[string]any

// model is as much of Paperclip as the task layer meets, for one agent "a" and its task "t". The e2e tests hold the
// layer to the real thing.
type model struct {
	tasks map[string]*modelTask
	// byKey has what idempotency keys have made.
	byKey map[string]object
	// wake is the reason of the one that is queued, or empty. A later one takes its place.
	wake, interaction string
	retry             int
	// isLive is true during a run. Paperclip merges the wake for the last sub-task's end into that, and so loses it.
	isHeld, isLive bool
	// triggers are the runs of a routine, newest first.
	triggers []object
	runs     map[string]string
	bills    map[string]int
	billedAt []string
	// onlyWriter, unless empty, is the run that has the task, so that no other may change it.
	onlyWriter string
	clock      int64
}

type modelTask struct {
	id, title, status, assignee, parent, madeBy, descriptor string
	activity, comments, files, interactions                 []object
	isHidden                                                bool
	// more has further members of its row.
	more object
}

func newModel() *model {
	m := &model{
		tasks: map[string]*modelTask{},
		byKey: map[string]object{},
		runs:  map[string]string{},
		bills: map[string]int{},
		wake:  "issue_assigned",
	}
	m.tasks["t"] = &modelTask{id: "t", status: "todo", assignee: "a"}
	m.log(m.task(), "", "issue.created", object{"status": "todo"})
	return m
}

func (m *model) task() *modelTask { return m.tasks["t"] }

// log takes an empty run for a person.
func (m *model) log(task *modelTask, run, action string, details object) {
	m.clock++
	row := object{"createdAt": time.UnixMilli(m.clock).UTC(), "action": action, "details": details, "actorType": "user"}
	if run != "" {
		row["actorType"], row["agentId"], row["runId"] = "agent", "a", run
	}
	task.activity = slices.Insert(task.activity, 0, row)
}

func (m *model) move(task *modelTask, run, status string) object {
	changes := object{}
	if task.status != status {
		changes["status"] = object{"from": task.status, "to": status}
	}
	task.status, task.descriptor = status, ""
	m.log(task, run, "issue.updated", object{"changes": changes})
	if task.parent == "t" && !m.isLive && len(m.children("todo", "backlog")) == 0 &&
		!slices.Contains([]string{"backlog", "done", "cancelled"}, m.task().status) {
		m.wake = "issue_children_completed"
	}
	return object{"changes": changes, "assigneeAgentId": task.assignee}
}

func (m *model) children(statuses ...string) (found []*modelTask) {
	return m.childrenOf("t", statuses)
}

func (m *model) childrenOf(parent string, statuses []string) (found []*modelTask) {
	for _, id := range slices.Sorted(maps.Keys(m.tasks)) {
		if task := m.tasks[id]; task.parent == parent && (statuses == nil || slices.Contains(statuses, task.status)) {
			found = append(found, task)
		}
	}
	return found
}

func (m *model) comment(task *modelTask, run, body string) {
	task.comments = append(task.comments, object{"createdByRunId": run, "body": strings.ReplaceAll(body, `\n`, "\n")})
	m.log(task, run, "issue.comment_added", nil)
}

// reopen is what a person's comment does before it wakes the agent.
func (m *model) reopen() {
	if task := m.task(); slices.Contains([]string{"done", "blocked", "cancelled"}, task.status) {
		m.log(task, "", "issue.updated", object{"status": "todo", "source": "comment", "reopenedFrom": task.status})
		task.status, task.descriptor = "todo", ""
	}
}

func (m *model) pending() object {
	if i := slices.IndexFunc(m.task().interactions, func(row object) bool { return row["status"] == "pending" }); i >= 0 {
		return m.task().interactions[i]
	}
	return nil
}

func (m *model) once(key string, create func() object) object {
	if m.byKey[key] == nil {
		m.byKey[key] = create()
	}
	return m.byKey[key]
}

// serve answers a call with a status and a JSON value.
func (m *model) serve(r *http.Request) (int, any) {
	path, run := strings.Split(strings.TrimPrefix(r.URL.Path, "/api/"), "/"), r.Header.Get("X-Paperclip-Run-Id")
	task, route := m.tasks[path[1]], r.Method+" "+path[0]+"/"+strings.Join(path[2:], "/")
	if route == "POST companies/issues/t/attachments" {
		file, header, err := r.FormFile("file")
		if err != nil || strings.HasSuffix(header.Filename, ".exe") {
			return 422, nil
		}
		data, _ := io.ReadAll(file)
		m.task().files = append(m.task().files,
			object{"originalFilename": header.Filename, "sha256": fmt.Sprintf("%x", sha256.Sum256(data))})
		return 201, nil
	}
	data, _ := io.ReadAll(cmp.Or[io.Reader](r.Body, http.NoBody))
	body := gjson.ParseBytes(data)
	if path[0] == "issues" && task == nil {
		return 404, nil
	}
	switch route {
	case "GET issues/":
		row := object{"id": task.id, "status": task.status, "assigneeAgentId": task.assignee, "identifier": "T-1"}
		maps.Copy(row, task.more)
		return 200, row
	case "GET routines/runs":
		limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
		return 200, m.triggers[:min(limit, len(m.triggers))]
	case "POST agents/wakeup":
		return 202, m.once(body.Get("idempotencyKey").Str, func() object {
			m.wake = body.Get("reason").Str
			return object{}
		})
	case "GET issues/activity":
		return 200, task.activity
	case "GET issues/comments":
		return 200, task.comments
	case "GET issues/attachments":
		return 200, task.files
	case "GET issues/interactions":
		return 200, task.interactions
	case "GET issues/approvals", "GET issues/runs":
		return 200, []object{}
	case "GET issues/cost-summary":
		total := 0
		for _, count := range m.bills {
			total += count
		}
		return 200, object{"issueCount": len(m.tasks), "costCents": total}
	case "GET heartbeat-runs/":
		if status := m.runs[path[1]]; status == "succeeded" || status == "failed" {
			return 200, object{"status": status, "usageJson": object{}}
		}
		return 200, object{"status": m.runs[path[1]]}
	case "GET companies/agents":
		return 200, []object{{"id": "a"}, {"id": "b"}}
	case "GET companies/issues":
		var rows []object
		var statuses []string
		if r.URL.Query().Has("status") {
			statuses = strings.Split(r.URL.Query().Get("status"), ",")
		}
		for _, child := range m.childrenOf(r.URL.Query().Get("parentId"), statuses) {
			if child.isHidden {
				continue
			}
			rows = append(rows, object{
				"id":          child.id,
				"identifier":  child.id,
				"title":       child.title,
				"status":      child.status,
				"originRunId": child.madeBy,
			})
		}
		return 200, rows
	case "GET companies/costs/by-agent":
		if slices.Contains(m.billedAt, r.URL.Query().Get("from")) {
			return 200, []object{{"agentId": "a"}}
		}
		return 200, []object{}
	case "POST companies/cost-events":
		m.billedAt = append(m.billedAt, body.Get("occurredAt").Str)
		m.bills[run]++
		return 201, nil
	case "POST issues/comments":
		m.comment(task, run, body.Get("body").Str)
		return 201, nil
	case "POST issues/interactions":
		return 201, m.once(body.Get("idempotencyKey").Str, func() object {
			row := object{
				"id":      "i-" + run,
				"kind":    body.Get("kind").Str,
				"status":  "pending",
				"payload": body.Get("payload").Value(),
			}
			task.interactions = append(task.interactions, row)
			m.log(task, run, "issue.thread_interaction_created", nil)
			return row
		})
	case "POST companies/issues":
		if body.Get("title").Str == "Refused" {
			return 422, nil
		}
		if body.Get("title").Str == "Adjusted" {
			return 201, object{"id": "elsewhere", "parentAdjusted": true}
		}
		return 201, m.once(body.Get("idempotencyKey").Str, func() object {
			made := &modelTask{
				id:     fmt.Sprint("k", len(m.tasks)),
				title:  body.Get("title").Str,
				status: body.Get("status").Str,
				parent: body.Get("parentId").Str,
				madeBy: run,
			}
			m.tasks[made.id] = made
			m.log(made, run, "issue.created", object{"status": made.status})
			return object{"id": made.id}
		})
	case "PATCH issues/":
		return m.patch(task, run, body)
	default:
		panic("the model lacks " + route)
	}
}

func (m *model) patch(task *modelTask, run string, body gjson.Result) (int, any) {
	status, descriptor := body.Get("status").Str, body.Get("unblockDescriptor.action").Str
	switch {
	case m.onlyWriter != "" && run != m.onlyWriter:
		return 409, nil
	case task.id == "t" && task.assignee != "a":
		return 403, nil
	case status == "in_review" && m.pending() == nil, status == "blocked" && descriptor == "":
		return 422, nil
	}
	answer := m.move(task, run, status)
	task.descriptor = descriptor
	if body.Get("comment").Exists() {
		m.comment(task, run, body.Get("comment").Str)
	}
	for task.id == "t" && status == "done" && m.pending() != nil {
		m.pending()["status"] = "expired"
	}
	return 200, answer
}

func respond(status int, value any) *http.Response {
	data, _ := json.Marshal(value)
	if string(data) == "null" {
		data = []byte(map[bool]string{true: "{}", false: "[]"}[value == nil])
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(string(data)))}
}

func (t *modelTask) story() (text string) {
	for _, row := range slices.Backward(t.activity) {
		text += fmt.Sprintf("\n%v: %v %v", cmp.Or(row["runId"], "a person"), row["action"], row["details"])
	}
	return text + fmt.Sprintf("\nwith the comments %.700v", fmt.Sprint(t.comments))
}
