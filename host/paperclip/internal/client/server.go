package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Version returns the server's release. The call needs no key, and a server may withhold its release without one.
func (c Client) Version(ctx context.Context) (string, error) {
	health, err := get[struct{ Version string }](ctx, c, route("health"))
	return health.Version, err
}

// Adapter is a type of agent that the server knows.
type Adapter struct {
	Type, Source, PackageName string
	OverridePaused            bool
}

// IsExternal is false for a built-in adapter, and for the zero value.
func (a Adapter) IsExternal() bool { return a.Source == "external" }

// Adapters lists the types.
func (c Client) Adapters(ctx context.Context) ([]Adapter, error) {
	return get[[]Adapter](ctx, c, route("adapters"))
}

// InstallAdapter registers the package in a directory of the server's machine.
func (c Client) InstallAdapter(ctx context.Context, dir string) error {
	return c.write(ctx, http.MethodPost, route("adapters", "install"), object{"packageName": dir, "isLocalPath": true})
}

// ReloadAdapter has the server import a type's package again.
func (c Client) ReloadAdapter(ctx context.Context, adapterType string) error {
	return c.write(ctx, http.MethodPost, route("adapters", adapterType, "reload"), nil)
}

// PauseOverride switches a type between the built-in adapter and the external one.
func (c Client) PauseOverride(ctx context.Context, adapterType string, paused bool) error {
	return c.write(ctx, http.MethodPatch, route("adapters", adapterType, "override"), object{"paused": paused})
}

// RemoveAdapter unregisters a type.
func (c Client) RemoveAdapter(ctx context.Context, adapterType string) error {
	return c.write(ctx, http.MethodDelete, route("adapters", adapterType), nil)
}

// CheckSchema has the server ask an adapter for its form. A built-in one has none, and gives 404.
func (c Client) CheckSchema(ctx context.Context, adapterType string) error {
	return c.write(ctx, http.MethodGet, route("adapters", adapterType, "config-schema"), nil)
}

// TestEnvironment has the server test a config.
func (c Client) TestEnvironment(ctx context.Context, companyID, adapterType string, config any) (shared.Report, error) {
	path := route("companies", companyID, "adapters", adapterType, "test-environment")
	return call[shared.Report](ctx, c, http.MethodPost, path, object{"adapterConfig": config})
}

// Company owns agents and tasks.
type Company struct{ ID, Name string }

// Companies lists those that the key may see.
func (c Client) Companies(ctx context.Context) ([]Company, error) {
	return get[[]Company](ctx, c, route("companies"))
}

// Agent is one of a company's.
type Agent struct {
	ID, Name, Status, AdapterType string
	AdapterConfig                 json.RawMessage
	SpentMonthlyCents             int64
}

// Agents lists a company's.
func (c Client) Agents(ctx context.Context, companyID string) ([]Agent, error) {
	return get[[]Agent](ctx, c, route("companies", companyID, "agents"))
}

// Agent takes an id, or "me" for the agent of a run's token.
func (c Client) Agent(ctx context.Context, id string) (Agent, error) {
	return get[Agent](ctx, c, route("agents", id))
}

// SaveAgent creates an agent from the members, or with an id changes one. The members' adapterConfig replaces the old.
func (c Client) SaveAgent(ctx context.Context, companyID, id string, members map[string]any) error {
	if id == "" {
		return c.write(ctx, http.MethodPost, route("companies", companyID, "agents"), members)
	}
	members = maps.Clone(members)
	members["replaceAdapterConfig"] = true
	return c.write(ctx, http.MethodPatch, route("agents", id), members)
}

// AgentMembers returns all that Paperclip tells of an agent.
func (c Client) AgentMembers(ctx context.Context, id string) (map[string]any, error) {
	return get[map[string]any](ctx, c, route("agents", id))
}

// Secret is a company's, without its value.
type Secret struct{ ID, Name, Key string }

// Secrets lists a company's.
func (c Client) Secrets(ctx context.Context, companyID string) ([]Secret, error) {
	return get[[]Secret](ctx, c, route("companies", companyID, "secrets"))
}

// TaskPage returns the address at which people see a task, or nothing if either argument is empty.
func TaskPage(serverURL, key string) string {
	prefix, _, isKey := strings.Cut(key, "-")
	if serverURL == "" || !isKey {
		return ""
	}
	return strings.TrimSuffix(strings.TrimRight(serverURL, "/"), "/api") + "/" + url.PathEscape(
		prefix,
	) + "/issues/" + url.PathEscape(key)
}

// Wake has Paperclip start a run of the agent on a task. Of several calls with one key, only the first counts.
func (c Client) Wake(ctx context.Context, agentID, taskID, reason, key string) error {
	return c.write(ctx, http.MethodPost, route("agents", agentID, "wakeup"), object{
		"source": "automation", "triggerDetail": "system", "reason": reason,
		"payload": object{"issueId": taskID}, "idempotencyKey": key,
	})
}

// HeartbeatRun is Paperclip's record of a run.
type HeartbeatRun struct {
	ID, Status, ErrorCode, Error string
	ResultJSON                   json.RawMessage
	// UsageJSON is nil until the run has been billed.
	UsageJSON *struct{}
}

// HeartbeatRun reads one.
func (c Client) HeartbeatRun(ctx context.Context, id string) (HeartbeatRun, error) {
	return get[HeartbeatRun](ctx, c, route("heartbeat-runs", id))
}

// CostEvent is an entry of a company's ledger. It has no idempotency key.
type CostEvent struct {
	AgentID     string    `json:"agentId"`
	RunID       string    `json:"heartbeatRunId"`
	TaskID      string    `json:"issueId,omitempty"`
	ProjectID   string    `json:"projectId,omitempty"`
	OccurredAt  time.Time `json:"occurredAt"`
	CostCents   int64     `json:"costCents"`
	BillingType string    `json:"billingType"`
	Provider    string    `json:"provider"`
	Biller      string    `json:"biller"`
	Model       string    `json:"model"`
	shared.Usage
}

// AddCost bills a run that Paperclip has not recorded.
func (c Client) AddCost(ctx context.Context, companyID string, event CostEvent) error {
	return c.write(ctx, http.MethodPost, route("companies", companyID, "cost-events"), event)
}

// HasCost reports whether the ledger has an event of the agent's that occurred at exactly that time.
func (c Client) HasCost(ctx context.Context, companyID, agentID string, at time.Time) (bool, error) {
	costs, err := c.CostsBetween(ctx, companyID, agentID, at, at)
	return costs != nil, err
}

// CostsBetween adds up the agent's events from one time to another. It returns nil if there are none.
func (c Client) CostsBetween(ctx context.Context, companyID, agentID string, from, to time.Time) (*Costs, error) {
	span := url.Values{"from": {from.UTC().Format(time.RFC3339Nano)}, "to": {to.UTC().Format(time.RFC3339Nano)}}
	rows, err := get[[]struct {
		AgentID string
		Costs
	}](ctx, c, route("companies", companyID, "costs", "by-agent")+"?"+span.Encode())
	for _, row := range rows {
		if row.AgentID == agentID {
			return &row.Costs, err
		}
	}
	return nil, err
}

// TriggerPayload returns the payload of one of a routine's newest triggers, and whether it is among them. It reads the
// list only up to that one, because payloads can be large.
func (c Client) TriggerPayload(
	ctx context.Context, routineID, triggerID string, newest int,
) (payload json.RawMessage, found bool, err error) {
	r := request{method: http.MethodGet, path: route("routines", routineID, "runs") + "?limit=" + strconv.Itoa(newest)}
	err = c.do(ctx, r, func(response *http.Response) error {
		body := &io.LimitedReader{R: response.Body, N: maxResponseBytes}
		decoder := json.NewDecoder(body)
		if start, _ := decoder.Token(); start != json.Delim('[') {
			return unexpected(r, response)
		}
		for !found && decoder.More() {
			var trigger struct {
				ID             string
				TriggerPayload json.RawMessage
			}
			err := decoder.Decode(&trigger)
			if err != nil && body.N == 0 { // The rest is past the limit.
				break
			}
			if err != nil {
				return Transient(fmt.Errorf("the answer to %v was cut short: %w", r, err))
			}
			payload, found = trigger.TriggerPayload, trigger.ID == triggerID
		}
		return nil
	})
	return payload, found, err
}
