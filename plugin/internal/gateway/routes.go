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

// This file lists the routes that a confined command may call. They come from the source of Paperclip 2026.916.1. A
// route that a later release adds is refused until it is added here.

// apiRoute is a set of routes, and what else must hold of a call to one of them.
type apiRoute struct {
	// pattern matches "METHOD PATH" in any letter case, without "/api". ID is any segment, and each (ID) is given to
	// judge.
	pattern string
	// judge is nil if the route alone decides.
	judge func(c *call, ids []string) error
}

var apiRoutes = []apiRoute{
	// Reading.
	{`get /(?:health|openapi\.json|companies|skills(?:/ID){1,3}|attachments/ID/content|goals/ID|decisions/ID)`, nil},
	{`get /agents/(?:me/(?:inbox-lite|inbox/mine|secret-proposals)|ID|ID/skills)`, nil},
	{`get /(?:approvals/ID(?:/comments|/issues)?|cases/ID(?:/ID){0,4}|execution-workspaces/ID)`, nil},
	{`get /(?:projects/ID(?:/workspaces)?|routines/ID(?:/runs|/revisions)?)`, nil},
	{`get /issues/ID(?:/(?:accepted-plan-decompositions|active-run|activity|approvals|attachments|cases|` +
		`comments(?:/ID)?|cost-summary|diagnostics/ID|documents(?:/ID){0,3}|execution|external-objects|` +
		`external-object-summary|heartbeat-context|interactions|live-runs|queued-comments|recovery-actions|runs|` +
		`tree-control/state|tree-holds(?:/ID)?|watchdog|work-products))?`, nil},
	{`get /companies/ID(?:/(?:activity|adapters/ID/models|agents|approvals|artifacts|budgets/overview|cases|costs/ID|` +
		`dashboard|decisions|execution-workspaces|goals|heartbeat-runs|issues(?:/count)?|labels|live-runs|org|` +
		`project-repositories|projects|routines|search(?:/extract)?|skills(?:/ID){0,3}|user-directory))?`, nil},
	{`get /heartbeat-runs/ID(?:/issues)?`, nil},
	{`get /heartbeat-runs/(ID)/(?:log|events)`, (*call).judgeRunLog},

	// Work on a task that exists.
	{`patch /issues/(ID)`, (*call).judgeUpdate},
	{`post /issues/(ID)/checkout`, (*call).judgeCheckout},
	{`post /issues/(ID)/(?:comments|release|approvals|read|inbox-archive|monitor/check-now)`, (*call).judgeWrite},
	{`delete /issues/(ID)/(?:read|inbox-archive|comments/ID)`, (*call).judgeWrite},
	{`(?:put|delete) /issues/(ID)/documents/ID`, (*call).judgeWrite},
	{`(?:post|patch) /issues/(ID)/documents/ID/annotations(?:/ID(?:/comments)?)?`, (*call).judgeWrite},
	{`post (?:/issues/(ID)/work-products|/companies/ID/issues/(ID)/attachments)`, (*call).judgeWrite},
	{`(?:(?:patch|delete) /(work-products)|delete /(attachments))/(ID)`, (*call).judgeOwnItem},
	{`post /issues/(ID)/interactions`, (*call).judgeQuestion},
	{`post /issues/(ID)/interactions/(ID)/(?:accept|reject|respond|verdicts)`, (*call).judgeAnswer},
	{`post /issues/(ID)/interactions/(ID)/(?:withdraw|cancel)`, (*call).judgeWithdrawal},

	// New tasks.
	{`post (?:/companies/ID/issues|/issues/(ID)/children)`, (*call).judgeCreation},
	{`post /issues/(ID)/accepted-plan-decompositions`, (*call).judgeDecomposition},
	{`post /mcp/project-tools`, (*call).judgeProjectTool},

	// Requests that a person decides, and the run's own accounts.
	{`post /companies/ID/approvals`, (*call).judgeApproval},
	{`post /companies/ID/(?:decisions|decision-bundles)`, (*call).judgeDecision},
	{`post /(?:approvals/ID/(?:comments|resubmit)|companies/ID/(?:labels|cost-events))`, nil},
	{`post /agents/me/secret-proposals|delete /agents/me/secret-proposals/ID`, nil},
	{`post /runtime-tools/connections/(?:search|request)|get /mcp/project-tools`, nil},
	{`(?:get|post) (?:/mcp/runtime-tools|/mcp/gateways/ID|/tool-gateway/gateways/ID/mcp)`, nil},
}

var routePatterns = sync.OnceValue(func() (all []*regexp.Regexp) {
	for _, r := range apiRoutes {
		all = append(all, regexp.MustCompile(`(?i)^(?:`+strings.ReplaceAll(r.pattern, "ID", `[^/]+`)+`)$`))
	}
	return all
})

// plainPath leaves out all that two routers could read differently: dot segments, empty ones, and every escape but that
// of a colon, which a catalog's ids have.
var plainPath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:/[\w~:@-](?:[\w.~:@-]|%3[Aa])*)+/?$`)
})

// findRoute takes the path as it was sent. Paperclip's router ignores letter case and a final slash.
func findRoute(method, path string) (found apiRoute, ids []string, err error) {
	if !plainPath().MatchString(path) {
		return found, nil, errors.New("its path has an escape, a dot segment or an empty one")
	}
	if method == http.MethodHead {
		method = http.MethodGet
	}
	switch lower := strings.ToLower(path); {
	case strings.HasPrefix(lower, "/api/"):
		path = path[len("/api"):]
	case !strings.HasPrefix(lower, "/mcp/gateways/"):
		return found, nil, errors.New("it is not a call to the API")
	}
	for i, pattern := range routePatterns() {
		if match := pattern.FindStringSubmatch(method + " " + strings.TrimSuffix(path, "/")); match != nil {
			return apiRoutes[i], slices.DeleteFunc(match[1:], func(id string) bool { return id == "" }), nil
		}
	}
	return found, nil, errors.New("it is not work on a task")
}

// runKeys, anywhere in a body, set how some agent runs: its config, its variables, or the commands that prepare its
// workspace.
var runKeys = []string{
	"assigneeAdapterOverrides", "adapterConfig", "adapterType", "runtimeConfig", "harnessKind", "defaultEnvironmentId",
	"executionWorkspaceSettings", "executionWorkspacePolicy", "executionWorkspaceId", "executionWorkspacePreference",
	"projectWorkspaceId", "workspaceStrategy", "workspaceRuntime", "authorizationPolicy", "trustPreset", "reviewPreset",
}

// judgeBody takes valid JSON. It sees every spelling of a key, and each time that it is repeated.
func judgeBody(path string, body gjson.Result) error {
	isWorkProduct := strings.Contains(strings.ToLower(path)+"/", "/work-products/")
	return eachMember(body, 0, func(key string, value gjson.Result) error {
		switch {
		case key == "executionWorkspaceId" && isWorkProduct: // It only says where the product was made.
		case slices.Contains(runKeys, key):
			return fmt.Errorf("%s sets how an agent runs", key)
		case key == "type" && value.Str == "hire_agent":
			return errors.New("hiring sets how an agent runs")
		}
		return nil
	})
}

// eachMember visits the members and elements of a value at every depth, until a visit fails.
func eachMember(value gjson.Result, depth int, visit func(key string, value gjson.Result) error) error {
	const maxDepth = 64
	if depth > maxDepth {
		return fmt.Errorf("its body is nested more than %d levels deep", maxDepth)
	}
	for key, inner := range value.ForEach {
		err := visit(key.Str, inner)
		if err == nil && inner.Type == gjson.JSON {
			err = eachMember(inner, depth+1, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// member returns an object's member as Paperclip reads it: of a key that is repeated, the last.
func member(object gjson.Result, keys ...string) gjson.Result {
	for _, wanted := range keys {
		var found gjson.Result
		for key, value := range object.ForEach {
			if key.Str == wanted {
				found = value
			}
		}
		object = found
	}
	return object
}
