package resolve

import (
	"cmp"
	"maps"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var workspaceVariables = map[string]string{
	"cwd":          "PAPERCLIP_WORKSPACE_CWD",
	"source":       "PAPERCLIP_WORKSPACE_SOURCE",
	"strategy":     "PAPERCLIP_WORKSPACE_STRATEGY",
	"workspaceId":  "PAPERCLIP_WORKSPACE_ID",
	"repoUrl":      "PAPERCLIP_WORKSPACE_REPO_URL",
	"repoRef":      "PAPERCLIP_WORKSPACE_REPO_REF",
	"branchName":   "PAPERCLIP_WORKSPACE_BRANCH",
	"worktreePath": "PAPERCLIP_WORKSPACE_WORKTREE_PATH",
	"agentHome":    "AGENT_HOME",
}

var jsonVariables = map[string]string{
	"paperclipWake":                  "PAPERCLIP_WAKE_PAYLOAD_JSON",
	"paperclipWorkspaces":            "PAPERCLIP_WORKSPACES_JSON",
	"paperclipRuntimeServiceIntents": "PAPERCLIP_RUNTIME_SERVICE_INTENTS_JSON",
	"paperclipRuntimeServices":       "PAPERCLIP_RUNTIME_SERVICES_JSON",
}

// runEnv is what Paperclip's own adapters give a process, and the paths of the private files.
type runEnv struct {
	// What the context says is optional: it must never keep the command from starting.
	optional, required map[string]string
}

func runVariables(req shared.Request, context runContext, task task, dir spec.Dir, cwd Cwd) runEnv {
	required := map[string]string{}
	for name, value := range req.RunEnv {
		setIfUsable(required, name, value)
	}
	for name, value := range map[string]string{
		"PAPERCLIP_RUN_ID":        req.RunID,
		"PAPERCLIP_AGENT_ID":      req.Agent.ID,
		"PAPERCLIP_COMPANY_ID":    req.Agent.CompanyID,
		"PAPERCLIP_API_URL":       cmp.Or(req.RunEnv["PAPERCLIP_API_URL"], req.APIURL),
		"PAPERCLIP_API_KEY":       req.AuthToken,
		"PAPERCLIP_CONTEXT_FILE":  filepath.Join(dir.Path, spec.ContextName),
		"PAPERCLIP_RESULT_FILE":   filepath.Join(dir.Path, spec.ResultName),
		"PAPERCLIP_PROGRESS_FILE": filepath.Join(dir.Path, spec.ProgressName),
		"PAPERCLIP_OUTPUT_DIR":    filepath.Join(dir.Path, spec.OutputName),
		"PWD":                     cwd.Path,
	} {
		setIfUsable(required, name, value)
	}
	required["PAPERCLIP_CONNECTION_INSTRUCTIONS_FILE"] = ""
	if context.instructions() != "" {
		required["PAPERCLIP_CONNECTION_INSTRUCTIONS_FILE"] = filepath.Join(dir.Path, instructionsName)
	}
	if task.markdown != "" {
		required["PAPERCLIP_TASK_FILE"] = filepath.Join(dir.Path, taskName)
	}
	maps.Copy(required, task.paramVariables)
	optional := contextVariables(context)
	maps.Copy(optional, task.variables)
	setIfUsable(optional, "PAPERCLIP_SESSION_ID", gjson.GetBytes(req.Session, "sessionId").Str)
	return runEnv{optional: optional, required: required}
}

func contextVariables(context runContext) map[string]string {
	variables := map[string]string{}
	set := func(name, value string) { setIfUsable(variables, name, value) }
	text := func(key string) string { return strings.TrimSpace(context[key].Str) }

	set("PAPERCLIP_TASK_ID", context.taskID())
	set("PAPERCLIP_WAKE_REASON", text("wakeReason"))
	set("PAPERCLIP_WAKE_COMMENT_ID", cmp.Or(text("wakeCommentId"), text("commentId")))
	set("PAPERCLIP_APPROVAL_ID", text("approvalId"))
	set("PAPERCLIP_APPROVAL_STATUS", text("approvalStatus"))
	set("PAPERCLIP_LINKED_ISSUE_IDS", joinStrings(context["issueIds"]))
	set("PAPERCLIP_ISSUE_WORK_MODE", context["paperclipIssue"].Get("workMode").Str)
	set("PAPERCLIP_RUNTIME_PRIMARY_URL", text("paperclipRuntimePrimaryUrl"))
	for key, value := range context["paperclipWorkspace"].ForEach {
		if name, known := workspaceVariables[key.Str]; known {
			set(name, value.Str)
		}
	}
	for key, name := range jsonVariables {
		if value := context[key]; value.Type == gjson.JSON && strings.TrimSpace(value.Raw[1:len(value.Raw)-1]) != "" {
			set(name, value.Raw)
		}
	}
	return variables
}

func setIfUsable(variables map[string]string, name, value string) {
	if value != "" && !strings.Contains(value, "\x00") {
		variables[name] = value
	}
}

func joinStrings(list gjson.Result) string {
	var items []string
	for _, item := range list.ForEach {
		if text := strings.TrimSpace(item.Str); text != "" {
			items = append(items, text)
		}
	}
	return strings.Join(items, ",")
}
