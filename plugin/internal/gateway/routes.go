package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// routes are what a confined command may call, as "METHOD PATH" in lower case. They come from the source of Paperclip
// 2026.916.1. A route that a later release adds is refused until it is added here.
var routes = sync.OnceValue(func() *regexp.Regexp {
	const id = `[^/]+`
	return regexp.MustCompile(`^(?:` + strings.Join([]string{
		`(?:get|head) /api/(?:health|agents|companies|issues|attachments|work-products|approvals|decisions|projects|goals|routines|cases|skills|heartbeat-runs|execution-workspaces)(?:/.*)?`,
		`patch /api/issues/` + id,
		`post /api/issues/` + id + `/(?:comments|children|checkout|release|interactions|approvals|work-products|accepted-plan-decompositions|read|inbox-archive|monitor/check-now)`,
		`post /api/issues/` + id + `/interactions/` + id + `/(?:accept|reject|respond|verdicts|withdraw|cancel)`,
		`delete /api/issues/` + id + `/(?:read|inbox-archive|comments/` + id + `|approvals/` + id + `)`,
		`(?:put|delete) /api/issues/` + id + `/documents/` + id,
		`(?:post|patch) /api/issues/` + id + `/documents/` + id + `/annotations(?:/` + id + `(?:/comments)?)?`,
		`post /api/companies/` + id + `/(?:issues|labels|approvals|decisions|decision-bundles|cost-events|issues/` + id + `/attachments)`,
		`(?:patch|delete) /api/work-products/` + id,
		`delete /api/attachments/` + id,
		`post /api/approvals/` + id + `/comments`,
		`post /api/runtime-tools/connections/(?:search|request)`,
		`(?:get|post) (?:/api/mcp/(?:runtime|project)-tools|/mcp/gateways/` + id + `|/api/tool-gateway/gateways/` + id + `/mcp)`,
	}, "|") + `)$`)
})

// plainPath leaves out all that two routers could read differently: escapes, dot segments and empty ones.
var plainPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:/[\w~:@-][\w.~:@-]*)+/?$`) })

// privateParts are segments beneath the readable routes that lead to credentials, or to whole configs.
var privateParts = []string{
	"secrets",
	"keys",
	"export",
	"exports",
	"tools",
	"oauth",
	"config-revisions",
	"configuration",
	"agent-configurations",
}

// runKeys, anywhere in a body, set how some agent runs: its config, its variables, or the commands that prepare its
// workspace.
var runKeys = []string{
	"assigneeAdapterOverrides",
	"adapterConfig",
	"adapterType",
	"runtimeConfig",
	"harnessKind",
	"defaultEnvironmentId",
	"executionWorkspaceSettings",
	"executionWorkspacePolicy",
	"executionWorkspaceId",
	"executionWorkspacePreference",
	"projectWorkspaceId",
	"workspaceStrategy",
	"workspaceRuntime",
	"authorizationPolicy",
	"trustPreset",
	"reviewPreset",
}

// projectTools are those of Paperclip's project server that pass. The other one creates a project with a workspace.
var projectTools = []string{"create_task", "list_projects", "list_project_repositories"}

// judgeRoute takes the path as it was sent. Paperclip's router ignores letter case and a final slash.
func judgeRoute(method, path string) error {
	if !plainPath().MatchString(path) {
		return errors.New("its path has an escape, a dot segment or an empty one")
	}
	path = strings.ToLower(strings.TrimSuffix(path, "/"))
	isPrivate := !strings.HasPrefix(path, "/api/issues/") &&
		slices.ContainsFunc(strings.Split(path, "/"), func(part string) bool { return slices.Contains(privateParts, part) })
	if isPrivate || !routes().MatchString(strings.ToLower(method)+" "+path) {
		return errors.New("it is not work on a task")
	}
	return nil
}

func isUpload(r *http.Request) bool {
	return r.Method == http.MethodPost &&
		strings.HasSuffix(strings.ToLower(strings.TrimSuffix(r.URL.Path, "/")), "/attachments")
}

// judgeBody takes valid JSON. It sees every spelling of a key, and each time that it is repeated.
func judgeBody(path string, body gjson.Result) error {
	const maxDepth = 64
	isProjectServer := strings.Contains(strings.ToLower(path), "/mcp/project-tools")
	var judge func(parent string, value gjson.Result, depth int) error
	judge = func(parent string, value gjson.Result, depth int) error {
		if depth > maxDepth {
			return fmt.Errorf("its body is nested more than %d levels deep", maxDepth)
		}
		for key, member := range value.ForEach {
			switch {
			case slices.Contains(runKeys, key.Str):
				return fmt.Errorf("%s sets how an agent runs", key.Str)
			case key.Str == "type" && member.Str == "hire_agent":
				return errors.New("hiring sets how an agent runs")
			case isProjectServer && parent == "params" && key.Str == "name" && !slices.Contains(projectTools, member.Str):
				return fmt.Errorf("the tool %.100q is not work on a task", member.Str)
			case member.Type == gjson.JSON:
				if err := judge(key.Str, member, depth+1); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return judge("", body, 0)
}
