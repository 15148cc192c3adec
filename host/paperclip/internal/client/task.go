package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Status is a task's.
type Status = shared.TaskStatus

// The statuses.
const (
	Backlog    Status = "backlog"
	Todo       Status = "todo"
	InProgress Status = "in_progress"
	InReview          = shared.TaskInReview
	Blocked           = shared.TaskBlocked
	Done              = shared.TaskDone
	Cancelled  Status = "cancelled"
)

// HasEnded reports whether a task of that status is done or cancelled.
func HasEnded(status Status) bool { return status == Done || status == Cancelled }

// Task is a task, as one run can reach it.
type Task struct {
	Client
	ID, CompanyID, AgentID string
}

// Other returns another task of the company, as the same run can reach it.
func (t Task) Other(id string) Task {
	t.ID = id
	return t
}

func (t Task) route(segments ...string) string {
	return route(append([]string{"issues", t.ID}, segments...)...)
}

// Summary is a task as a list has it.
type Summary struct {
	ID, Title string
	// Identifier is the short name, such as ETL-7.
	Identifier      string
	Status          Status
	AssigneeAgentID string
	// OriginRunID is the run that created it, or the trigger of its routine.
	OriginRunID string
	// IssueNumber grows with each task of the company.
	IssueNumber int
	// BlockedTransitionAt is when it last became blocked.
	BlockedTransitionAt time.Time
	// ActiveRecoveryAction is set while Paperclip wants a person to look at the task.
	ActiveRecoveryAction *struct{ ID, Cause string }
	CompanyID, ParentID  string
	UpdatedAt            time.Time
	// ExecutionRunID is the run that has the task now.
	ExecutionRunID    string
	UnblockDescriptor Unblock
}

// Details is all that is used of a task.
type Details struct {
	Summary
	Description, ProjectID, GoalID, CreatedByAgentID string
	// OriginID is the routine, if OriginKind is "routine_execution".
	OriginKind, OriginID string
	WorkMode             string
	ExecutionPolicy      map[string]any
	ExecutionState       struct{ Status string }
	// ExecutionBlocker is set while Paperclip holds the task.
	ExecutionBlocker *Hold
	// ConversationAgentID is set for a chat.
	ConversationAgentID string
	// Ancestors start with the parent.
	Ancestors, BlockedBy []Summary
}

// Hold keeps a task from running after a run whose outcome Paperclip does not know.
type Hold struct{ RecoveryActionID, RunID, Cause string }

// IsHeld reports whether only a person can make the task run again.
func (d Details) IsHeld() bool { return d.ExecutionBlocker != nil || d.ActiveRecoveryAction != nil }

// LiftHold lifts one of the task's, and moves it to Todo. It takes a person's key, and is that person's word that the
// work may be repeated. Paperclip wants an active recovery action resolved before any hold beneath it.
func (t Task) LiftHold(ctx context.Context, task Details) error {
	hold := *cmp.Or(task.ExecutionBlocker, &Hold{})
	body := object{"actionId": hold.RecoveryActionID, "outcome": "restored", "sourceIssueStatus": Todo}
	if task.ActiveRecoveryAction != nil {
		body["actionId"] = task.ActiveRecoveryAction.ID
	}
	if body["actionId"] == hold.RecoveryActionID {
		body["executionReconciliation"] = object{
			"runId": hold.RunID, "providerStopped": true, "actionOutcome": "not_performed",
			"outcomeEvidence": "An operator ran adapter-host paperclip retry, and so allowed the work to be repeated.",
		}
	}
	return t.write(ctx, http.MethodPost, t.route("recovery-actions", "resolve"), body)
}

// Read returns the task as it is now.
func (t Task) Read(ctx context.Context) (Details, error) {
	details, err := get[Details](ctx, t.Client, t.route())
	if err == nil && details.Status == "" {
		err = fmt.Errorf("the answer to GET %s %w: it has no status", t.route(), ErrUnexpected)
	}
	return details, err
}

// Update is a change of a task's status.
type Update struct {
	Status  Status `json:"status"`
	Comment string `json:"comment,omitempty"`
	// Unblock is needed for Blocked. With an owner, a blocked task gets no reminders.
	Unblock *Unblock `json:"unblockDescriptor,omitempty"`
	// Policy replaces the task's as a whole.
	Policy map[string]any `json:"executionPolicy,omitempty"`
}

// Unblock says who is to do what about a blocked task.
type Unblock struct {
	Owner struct {
		AgentID string `json:"agentId"`
	} `json:"owner"`
	Action string `json:"action"`
}

// BlockedFor returns what a task shows that waits for the run's agent. Paperclip takes 2,000 UTF-16 characters.
func (t Task) BlockedFor(reason string) *Unblock {
	unblock := &Unblock{Action: fmt.Sprintf("%.1000s", reason)}
	unblock.Owner.AgentID = t.AgentID
	return unblock
}

// Updated is what an update met.
type Updated struct {
	// Replaced is the status before, or empty if that was the same.
	Replaced        Status
	AssigneeAgentID string
}

// Update changes the task however it stands, because no write is conditional.
func (t Task) Update(ctx context.Context, update Update) (Updated, error) {
	update.Comment = escape(update.Comment)
	answer, err := call[struct {
		AssigneeAgentID string
		Changes         struct{ Status struct{ From Status } }
	}](ctx, t.Client, http.MethodPatch, t.route(), update)
	return Updated{answer.Changes.Status.From, answer.AssigneeAgentID}, err
}

// ReopenFor moves a person's task from done to Todo. Paperclip lets an agent reopen only a task that an agent has, so
// it takes the task for a moment.
func (t Task) ReopenFor(ctx context.Context, personID string) error {
	if err := t.write(ctx, http.MethodPatch, t.route(),
		object{"assigneeAgentId": t.AgentID, "assigneeUserId": nil}); err != nil {
		return err
	}
	return Retry(ctx, 0, func() error {
		return t.write(ctx, http.MethodPatch, t.route(),
			object{"status": Todo, "assigneeAgentId": nil, "assigneeUserId": personID})
	})
}

// NewSubtask is a sub-task to create. Of several with one key, only the first is created.
type NewSubtask struct {
	Title           string `json:"title"`
	Description     string `json:"description,omitempty"`
	AssigneeAgentID string `json:"assigneeAgentId,omitempty"`
	Status          Status `json:"status"`
	Depth           int    `json:"requestDepth"`
	ProjectID       string `json:"projectId,omitempty"`
	GoalID          string `json:"goalId,omitempty"`
	Key             string `json:"idempotencyKey"`
}

// CreateSubtask returns its id.
func (t Task) CreateSubtask(ctx context.Context, subtask NewSubtask) (string, error) {
	return t.create(ctx, route("companies", t.CompanyID, "issues"), struct {
		NewSubtask
		ParentID       string `json:"parentId"`
		AllowDuplicate bool   `json:"allowDuplicate"`
	}{subtask, t.ID, true})
}

func (t Task) create(ctx context.Context, path string, body any) (id string, err error) {
	made, err := call[struct {
		ID             string
		ParentAdjusted any
	}](ctx, t.Client, http.MethodPost, path, body)
	if made.ParentAdjusted != nil && made.ParentAdjusted != false {
		return "", errors.New("it was put under another parent, where this task would never hear of its end")
	}
	if err == nil && made.ID == "" {
		err = fmt.Errorf("the answer to POST %s %w: it has no id", path, ErrUnexpected)
	}
	return made.ID, err
}

func (c Client) listTasks(ctx context.Context, companyID string, query url.Values) ([]Summary, error) {
	return get[[]Summary](ctx, c, route("companies", companyID, "issues")+"?"+query.Encode())
}

func (c Client) listAllTasks(ctx context.Context, companyID string, query url.Values) (all []Summary, err error) {
	const page = 1000
	query.Set("limit", strconv.Itoa(page))
	for {
		query.Set("offset", strconv.Itoa(len(all)))
		rows, err := c.listTasks(ctx, companyID, query)
		all = append(all, rows...)
		if err != nil || len(rows) < page {
			return all, err
		}
	}
}

func anyOf(statuses []Status) string {
	names := make([]string, len(statuses))
	for i, status := range statuses {
		names[i] = string(status)
	}
	return strings.Join(names, ",")
}

// Tasks lists all of a company's that have one of the statuses, those of routines too.
func (c Client) Tasks(ctx context.Context, companyID string, statuses ...Status) ([]Summary, error) {
	return c.listAllTasks(ctx, companyID, url.Values{"status": {anyOf(statuses)}, "includeRoutineExecutions": {"true"}})
}

// Subtasks lists them all.
func (t Task) Subtasks(ctx context.Context) ([]Summary, error) {
	return t.listAllTasks(ctx, t.CompanyID, url.Values{"parentId": {t.ID}})
}

// HasSubtask reports whether a sub-task has one of the statuses. Its cost does not grow with their number.
func (t Task) HasSubtask(ctx context.Context, statuses ...Status) (bool, error) {
	rows, err := t.listTasks(ctx, t.CompanyID, url.Values{"parentId": {t.ID}, "status": {anyOf(statuses)}, "limit": {"1"}})
	return len(rows) > 0, err
}

// TaskRun is a run that has touched the task. It was for that task only if ContextIssueID says so.
type TaskRun struct {
	RunID, Status, AgentID, ContextIssueID string
	StartedAt                              time.Time
}

// Runs lists them, newest first.
func (t Task) Runs(ctx context.Context) ([]TaskRun, error) {
	return get[[]TaskRun](ctx, t.Client, t.route("runs"))
}

// IsLive reports whether the run is under way, or is to start.
func (r TaskRun) IsLive() bool {
	return r.Status == "queued" || r.Status == "running" || r.Status == "scheduled_retry"
}

// Costs are the totals of a task's whole tree.
type Costs struct {
	IssueCount                                              int
	CostCents, InputTokens, OutputTokens, CachedInputTokens int64
}

// Costs reads them.
func (t Task) Costs(ctx context.Context) (Costs, error) {
	return get[Costs](ctx, t.Client, t.route("cost-summary"))
}

// Comment is one on a task's page.
type Comment struct {
	Body, CreatedByRunID, AuthorAgentID, AuthorUserID string
	CreatedAt                                         time.Time
	DeletedAt                                         *time.Time
	// SourceTrust has the disposition "quarantined" for text that Paperclip keeps from agents.
	SourceTrust struct{ Disposition string }
}

// MaxComments is the most that Paperclip lists.
const MaxComments = 500

// Comments lists the newest, newest first.
func (t Task) Comments(ctx context.Context) ([]Comment, error) {
	return get[[]Comment](ctx, t.Client, t.route("comments")+"?limit="+strconv.Itoa(MaxComments))
}

// AddComment posts one.
func (t Task) AddComment(ctx context.Context, text string) error {
	return t.write(ctx, http.MethodPost, t.route("comments"), object{"body": escape(text)})
}

// Attachment is a file on a task.
type Attachment struct {
	ID, OriginalFilename, SHA256, CreatedByAgentID string
	ByteSize                                       int64
	CreatedAt                                      time.Time
}

// Attachments lists the task's.
func (t Task) Attachments(ctx context.Context) ([]Attachment, error) {
	return get[[]Attachment](ctx, t.Client, t.route("attachments"))
}

// Upload streams size bytes as a new attachment.
func (t Task) Upload(ctx context.Context, name, contentType string, content io.Reader, size int64) error {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	// FormatMediaType encodes what would otherwise end the header, and gives nothing for a type that is none.
	_, _ = form.CreatePart(textproto.MIMEHeader{ // A buffer takes everything.
		"Content-Disposition": {mime.FormatMediaType("form-data", map[string]string{"name": "file", "filename": name})},
		"Content-Type":        {cmp.Or(mime.FormatMediaType(contentType, nil), "application/octet-stream")},
	})
	headLength := frame.Len()
	_ = form.Close()
	head, tail := frame.Bytes()[:headLength], frame.Bytes()[headLength:]
	r := request{
		method: http.MethodPost, path: route("companies", t.CompanyID, "issues", t.ID, "attachments"),
		contentType: form.FormDataContentType(), size: int64(frame.Len()) + size,
		body: io.MultiReader(bytes.NewReader(head), content, bytes.NewReader(tail)),
	}
	return t.exchange(ctx, r, new(json.RawMessage))
}

// Download streams an attachment's content, and checks it against its size and its checksum.
func (c Client) Download(ctx context.Context, to io.Writer, file Attachment) error {
	r := request{method: http.MethodGet, path: route("attachments", file.ID, "content"), size: file.ByteSize}
	return c.do(ctx, r, func(response *http.Response) error {
		sum := sha256.New()
		got, err := io.Copy(io.MultiWriter(to, sum), io.LimitReader(response.Body, file.ByteSize+1))
		switch {
		case errors.As(err, new(*fs.PathError)):
			return err
		case err != nil || got != file.ByteSize:
			return Transient(fmt.Errorf("the answer to %v has %d bytes, not %d", r, got, file.ByteSize))
		case file.SHA256 != "" && hex.EncodeToString(sum.Sum(nil)) != file.SHA256:
			return Transient(errors.New("its content is not what Paperclip lists"))
		default:
			return nil
		}
	})
}

// View is how a task stands when a run has ended, before anything is delivered to it. Its JSON form is stored.
type View struct {
	Status Status `json:"status"`
	// Name is the short one, such as ETL-7.
	Name string `json:"name,omitempty"`
	// IsOurs is true when the run's agent is the assignee.
	IsOurs bool `json:"isOurs"`
	// Moved is true when someone else has changed the status or the assignee since the wake.
	Moved bool `json:"moved,omitempty"`
	// Commented, Changed and StatusSet are what the command itself did.
	Commented bool `json:"commented,omitempty"`
	Changed   bool `json:"changed,omitempty"`
	StatusSet bool `json:"statusSet,omitempty"`
	// HasReviewers is true when "done" and "in_review" would pass the task to one. IsReviewer, when the agent is that one.
	HasReviewers bool `json:"hasReviewers,omitempty"`
	IsReviewer   bool `json:"isReviewer,omitempty"`
	HasBlockers  bool `json:"hasBlockers,omitempty"`
	// Pending is an open question or confirmation.
	Pending     Interaction `json:"pending,omitzero"`
	HasApproval bool        `json:"hasApproval,omitempty"`
	// Ancestors are ids, the parent's first.
	Ancestors []string `json:"ancestors,omitempty"`
	// IsChat is true for a conversation, whose status is Paperclip's alone.
	IsChat bool `json:"isChat,omitempty"`
	// ParentWaits is true when the parent is open, and its agent made this task.
	ParentWaits bool `json:"parentWaits,omitempty"`
	// Creator is the agent that made this task, if one did.
	Creator   string `json:"creator,omitempty"`
	ProjectID string `json:"projectId,omitempty"`
	GoalID    string `json:"goalId,omitempty"`
}

// Look takes the history's cursor at the wake. It also returns the history, which is never older than the view's
// status.
func (t Task) Look(ctx context.Context, cursor, lentUntil time.Time) (View, History, error) {
	task, err := t.Read(ctx)
	if err != nil {
		return View{}, nil, err
	}
	history, err := t.History(ctx)
	if err != nil {
		return View{}, nil, err
	}
	stages, _ := task.ExecutionPolicy["stages"].([]any)
	review := task.ExecutionState.Status
	view := View{
		Status: task.Status, Name: task.Identifier, IsOurs: task.AssigneeAgentID == t.AgentID,
		HasReviewers: len(stages) > 0 && review != "completed" && review != "pending", IsReviewer: review == "pending",
		HasBlockers: slices.ContainsFunc(task.BlockedBy, func(blocker Summary) bool { return blocker.Status != Done }),
		ProjectID:   task.ProjectID, GoalID: task.GoalID, Creator: task.CreatedByAgentID,
	}
	view.IsChat = task.ConversationAgentID != ""
	_, view.Moved = history.After(cursor).MoveByOthers(t.RunID)
	for i, ancestor := range task.Ancestors {
		view.Ancestors = append(view.Ancestors, ancestor.ID)
		if i == 0 && view.Creator != "" && view.Creator == ancestor.AssigneeAgentID {
			view.ParentWaits = !HasEnded(ancestor.Status) && ancestor.Status != Backlog
		}
	}
	// Before the wake, an earlier run's late delivery may have written with this run's token.
	for _, event := range history.After(lentUntil) {
		if event.RunID == t.RunID && event.Actor == byAgent {
			view.Commented = view.Commented || event.Action == commented
			view.Changed = view.Changed || event.Action == updated
			view.StatusSet = view.StatusSet || event.Status != ""
		}
	}
	err = t.findPending(ctx, history, &view)
	return view, history, err
}

func (t Task) findPending(ctx context.Context, history History, view *View) error {
	if history.has("issue.thread_interaction_created") {
		interactions, err := t.Interactions(ctx)
		if err != nil {
			return err
		}
		for _, interaction := range interactions {
			if interaction.IsOpen {
				view.Pending = interaction
			}
		}
	}
	approvals, err := get[[]struct{ Status string }](ctx, t.Client, t.route("approvals"))
	for _, approval := range approvals {
		view.HasApproval = view.HasApproval || approval.Status == "pending" || approval.Status == "revision_requested"
	}
	return err
}

// textOption is the only choice of a question that asks for text.
const textOption = "process-adapter-text"

// Interaction is a question or a request for confirmation.
type Interaction struct {
	ID     string `json:"id"`
	Prompt string `json:"prompt,omitempty"`
	// IsOpen is true while it waits. One that is neither open nor has an Answer was withdrawn, or has expired.
	IsOpen bool          `json:"-"`
	Answer shared.Answer `json:"-"`
}

// ReadInteraction takes a row of a task's interactions, or an outcome in a wake's context. Their form depends on their
// kind.
func ReadInteraction(row gjson.Result) Interaction {
	status, result := row.Get("status").Str, row.Get("result")
	found := Interaction{
		ID:     row.Get("id").Str,
		Prompt: row.Get("payload.questions.0.prompt").Str,
		IsOpen: status == "pending",
	}
	switch outcome := shared.Outcome(status); {
	case outcome == shared.OutcomeAccepted, outcome == shared.OutcomeRejected:
		found.Answer = shared.Answer{Outcome: outcome, Text: result.Get("reason").Str}
	case outcome == shared.OutcomeAnswered, result.Get("answers.0").Exists():
		answer := result.Get("answers.0")
		found.Answer = shared.Answer{
			Outcome: shared.OutcomeAnswered,
			Key:     answer.Get("optionIds.0").Str,
			Text:    answer.Get("otherText").Str,
		}
		if found.Answer.Key == textOption {
			found.Answer.Key = ""
		}
	}
	return found
}

// Interactions lists the task's, oldest first.
func (t Task) Interactions(ctx context.Context) (all []Interaction, err error) {
	rows, err := get[[]json.RawMessage](ctx, t.Client, t.route("interactions"))
	for _, row := range rows {
		all = append(all, ReadInteraction(gjson.ParseBytes(row)))
	}
	return all, err
}

// Ask puts a question to a person, once for each run, and returns the interaction's id.
func (t Task) Ask(ctx context.Context, question shared.Question) (string, error) {
	var options []object
	for _, choice := range question.Choices {
		options = append(options, object{"id": choice.Key, "label": choice.Label})
	}
	if options == nil {
		options = []object{{"id": textOption, "label": "Type an answer", "freeText": true}}
	}
	return t.interact(ctx, "ask_user_questions", object{"questions": []object{{
		"id": "question", "prompt": question.Prompt, "selectionMode": "single", "required": true,
		"allowOther": len(question.Choices) == 0, "options": options,
	}}})
}

// AskToConfirm is Ask for a person's yes or no.
func (t Task) AskToConfirm(ctx context.Context, prompt string) (string, error) {
	return t.interact(ctx, "request_confirmation", object{"prompt": prompt})
}

func (t Task) interact(ctx context.Context, kind string, payload object) (string, error) {
	payload["version"], payload["supersedeOnUserComment"] = 1, false // Or any comment would withdraw it.
	return t.create(ctx, t.route("interactions"), object{
		"kind": kind, "continuationPolicy": "wake_assignee", "payload": payload, "idempotencyKey": kind + ":" + t.RunID,
		"resolverPolicy": "human_only",
	})
}
