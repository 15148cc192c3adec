package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// This file judges what a call would do. A run gets the variables, the secrets and the workspace of its task's project,
// and its task's overrides. So no call may lead to a run of this agent on a task that has more than its own.

// maxTaskLookups bounds what one call makes the gateway ask Paperclip.
const maxTaskLookups = 25

// call is a request that is being judged.
type call struct {
	*admitted
	body gjson.Result
	// get reads from Paperclip as the run.
	get func(path string) (gjson.Result, error)
	// tasks are those that have been read for this call.
	tasks map[string]gjson.Result
}

func (c *call) task(id string) (gjson.Result, error) {
	if task, isKnown := c.tasks[id]; isKnown {
		return task, nil
	}
	if len(c.tasks) >= maxTaskLookups {
		return gjson.Result{}, fmt.Errorf("it names more than %d tasks", maxTaskLookups)
	}
	if !plainPath().MatchString("/"+id) || strings.Contains(id, "/") {
		return gjson.Result{}, fmt.Errorf("%.100q is not a task's id", id)
	}
	task, err := c.get("/issues/" + id)
	if err == nil && task.Get("id").Str == "" {
		err = fmt.Errorf("Paperclip's answer about the task %.100s has no id", id) //nolint:staticcheck // It is a name.
	}
	if err == nil {
		c.tasks[id] = task
	}
	return task, err
}

// ownTask returns the run's task as it was first read, or the zero value if the run has none.
func (c *call) ownTask() (task gjson.Result, err error) {
	if known := c.own.Load(); known != nil || c.TaskID == "" {
		return *cmp.Or(known, &task), nil
	}
	if task, err = c.task(c.TaskID); err == nil {
		c.own.Store(new(task.Get("{id,projectId,executionWorkspaceSettings,responsibleUserId}")))
	}
	return task, err
}

// obstacle says why the run may not write to a task, or returns nothing.
func (c *call) obstacle(id string) (string, error) {
	if id == c.TaskID {
		return "", nil
	}
	task, err := c.task(id)
	if err != nil || task.Get("id").Str == c.TaskID {
		return "", err
	}
	own, err := c.ownTask()
	settings := task.Get("executionWorkspaceSettings")
	switch {
	case task.Get("projectId").Str != own.Get("projectId").Str:
		return "is not in this run's project", err
	case task.Get("assigneeAdapterOverrides").IsObject():
		return "has overrides of its agent's config", err
	// A project can give all its tasks the same settings.
	case settings.IsObject() && settings.Raw != own.Get("executionWorkspaceSettings").Raw:
		return "has workspace settings of its own", err
	default:
		return "", err
	}
}

// judgeWrite passes a write to tasks that would give a run no more than this one has.
func (c *call) judgeWrite(ids []string) error {
	for _, id := range ids {
		if obstacle, err := c.obstacle(id); err != nil {
			return err
		} else if obstacle != "" {
			return fmt.Errorf("the task %.100s %s", id, obstacle)
		}
	}
	return nil
}

// judgeCheckout is for a call that can give the task to this agent. A run also gets the variables of its task's
// routine, and the secrets of the person who is responsible for its task.
func (c *call) judgeCheckout(ids []string) error {
	if err := c.judgeWrite(ids); err != nil || ids[0] == c.TaskID {
		return err
	}
	task, taskErr := c.task(ids[0])
	own, err := c.ownTask()
	person := task.Get("responsibleUserId").Str
	switch {
	case taskErr != nil || err != nil || task.Get("assigneeAgentId").Str == c.AgentID || task.Get("id").Str == c.TaskID:
		return cmp.Or(taskErr, err)
	case task.Get("originKind").Str == "routine_execution":
		return errors.New("a routine's task comes with the routine's variables, so it cannot be taken over")
	case person != "" && person != own.Get("responsibleUserId").Str:
		return errors.New("another person's task comes with their secrets, so it cannot be taken over")
	default:
		return nil
	}
}

// fixedKeys of a task say where it runs, whether it may be carried out, and who must approve of it.
var fixedKeys = []string{"projectId", "workMode", "reviewPolicy", "executionPolicy"}

func (c *call) judgeUpdate(ids []string) error {
	err := c.judgeWrite(append(ids, sourcesOf(c.body)...))
	if err == nil && c.mayInvolveThisAgent(c.body) {
		err = c.judgeCheckout(ids)
	}
	for _, key := range fixedKeys {
		if asked := member(c.body, key); err == nil && asked.Exists() {
			var task gjson.Result
			if task, err = c.task(ids[0]); err == nil && !isSameSetting(key, asked, task.Get(key)) {
				err = fmt.Errorf("only a person or an unconfined agent may change a task's %s", key)
			}
		}
	}
	return err
}

// isSameSetting takes a policy for the same if only its monitor differs, which is a reminder.
func isSameSetting(key string, asked, now gjson.Result) bool {
	if key != "executionPolicy" {
		return asked.String() == now.String()
	}
	isDefault := func(key string, value gjson.Result) bool {
		return key == "monitor" || value.Type == gjson.Null || key == "mode" && value.Str == "normal" ||
			key == "commentRequired" && value.Type == gjson.True || key == "stages" && value.Get("#").Int() == 0
	}
	for _, policy := range []gjson.Result{asked, now} {
		for name := range policy.ForEach {
			a, b := member(asked, name.Str), member(now, name.Str)
			isSame := isDefault(name.Str, a) && isDefault(name.Str, b) ||
				len(a.Raw) <= 4*len(b.Raw) && reflect.DeepEqual(a.Value(), b.Value())
			if !isSame {
				return false
			}
		}
	}
	return true
}

// sourcesOf returns the tasks from which a task takes its project and its workspace.
func sourcesOf(task gjson.Result) (ids []string) {
	for _, key := range []string{"parentId", "inheritExecutionWorkspaceFromIssueId"} {
		if id := member(task, key).String(); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

var uuid = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
})

// isAnotherAgent is false for a name, which Paperclip takes in place of an id.
func (c *call) isAnotherAgent(id gjson.Result) bool {
	return uuid().MatchString(id.Str) && !strings.EqualFold(id.Str, c.AgentID)
}

// mayInvolveThisAgent reports whether a task's fields can have Paperclip wake this agent for the task.
func (c *call) mayInvolveThisAgent(task gjson.Result) bool {
	assignee := member(task, "assigneeAgentId")
	return assignee.Str != "" && !c.isAnotherAgent(assignee) ||
		slices.ContainsFunc([]string{"executionPolicy", "watchdog", "unblockDescriptor"},
			func(key string) bool { return member(task, key).IsObject() })
}

// judgeNewTask passes a task outside the run's project only if it is for another agent. Paperclip can give one that
// has no assignee to its creator.
func (c *call) judgeNewTask(task gjson.Result, parents ...string) error {
	if c.isAnotherAgent(member(task, "assigneeAgentId")) && !c.mayInvolveThisAgent(task) {
		return nil
	}
	const remedy = "so the new task must be for another agent, named by its id, with no reviewer, watchdog or unblock owner"
	if err := c.judgeWrite(append(parents, sourcesOf(task)...)); err != nil {
		return fmt.Errorf("%w, %s", err, remedy)
	}
	return c.judgeProject(member(task, "projectId"), remedy)
}

func (c *call) judgeProject(id gjson.Result, remedy string) error {
	if id.Type == gjson.Null {
		return nil
	}
	own, err := c.ownTask()
	if err == nil && !strings.EqualFold(id.String(), own.Get("projectId").Str) {
		err = errors.New("that is not this run's project, " + remedy)
	}
	return err
}

func (c *call) judgeCreation(parents []string) error { return c.judgeNewTask(c.body, parents...) }

func (c *call) judgeNewTasks(tasks gjson.Result, parents ...string) error {
	for _, task := range tasks.ForEach {
		if err := c.judgeNewTask(task, parents...); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) judgeDecomposition(ids []string) error {
	return cmp.Or(c.judgeWrite(ids), c.judgeNewTasks(member(c.body, "children")))
}

// judgeQuestion covers the tasks that a question suggests, because any agent may accept those.
func (c *call) judgeQuestion(ids []string) error {
	var parents []string
	if parent := member(c.body, "payload", "defaultParentId").Str; parent != "" {
		parents = append(parents, parent)
	}
	return cmp.Or(c.judgeWrite(ids), c.judgeNewTasks(member(c.body, "payload", "tasks"), parents...))
}

// judgeProjectTool leaves out the tool that creates a project with a workspace.
func (c *call) judgeProjectTool([]string) error {
	if c.body.IsArray() {
		return errors.New("a batch of tool calls is not judged")
	}
	switch tool, arguments := member(c.body, "params", "name"), member(c.body, "params", "arguments"); tool.String() {
	case "", "list_projects", "list_project_repositories":
		return nil
	case "create_task":
		if c.isAnotherAgent(member(arguments, "assigneeActorId")) {
			return nil
		}
		return c.judgeProject(member(arguments, "projectId"), "so the new task must be for another agent")
	default:
		return fmt.Errorf("the tool %.100q is not work on a task", tool)
	}
}

// judgeApproval covers the tasks that an approval is linked to, for which its decision wakes the agent.
func (c *call) judgeApproval([]string) error {
	for _, id := range member(c.body, "issueIds").ForEach {
		if err := c.judgeWrite([]string{id.String()}); err != nil {
			return err
		}
	}
	return nil
}

// judgeDecision holds the effects of each option to what the command could do itself.
func (c *call) judgeDecision([]string) error {
	return eachMember(c.body, 0, func(key string, value gjson.Result) error {
		switch key {
		case "targetIssueId":
			return c.judgeCheckout([]string{value.String()})
		case "draft":
			return c.judgeNewTask(value)
		default:
			return nil
		}
	})
}

// find returns the row of that id in a task's list, or the zero value.
func (c *call) find(taskID, list, id string) (gjson.Result, error) {
	rows, err := c.get("/issues/" + taskID + "/" + list)
	for _, row := range rows.ForEach {
		if row.Get("id").Str == id {
			return row, err
		}
	}
	return gjson.Result{}, err
}

// judgeOwnItem is for an attachment or a work product. Paperclip does not say which task has one.
func (c *call) judgeOwnItem(ids []string) (err error) {
	var item gjson.Result
	if c.TaskID != "" {
		item, err = c.find(c.TaskID, strings.ToLower(ids[0]), ids[1])
	}
	if err == nil && !item.Exists() {
		err = errors.New("that is not on this run's own task")
	}
	return err
}

func (c *call) judgeAnswer(ids []string) error {
	return c.judgeInteraction(ids, "it was not asked of this agent by name", func(row gjson.Result) bool {
		return row.Get("addresseeAgentId").Str == c.AgentID && row.Get("kind").Str != "suggest_tasks"
	})
}

func (c *call) judgeWithdrawal(ids []string) error {
	return c.judgeInteraction(ids, "this agent did not ask it", func(row gjson.Result) bool {
		return row.Get("createdByAgentId").Str == c.AgentID
	})
}

func (c *call) judgeInteraction(ids []string, refusal string, isAllowed func(row gjson.Result) bool) error {
	if err := c.judgeWrite(ids[:1]); err != nil {
		return err
	}
	row, err := c.find(ids[0], "interactions", ids[1])
	if err == nil && (c.AgentID == "" || !isAllowed(row)) {
		err = errors.New(refusal)
	}
	return err
}

func (c *call) judgeRunLog(ids []string) error {
	if ids[0] == c.RunID {
		return nil
	}
	run, err := c.get("/heartbeat-runs/" + ids[0])
	if err == nil && (c.AgentID == "" || run.Get("agentId").Str != c.AgentID) {
		err = errors.New("that is another agent's run")
	}
	return err
}
