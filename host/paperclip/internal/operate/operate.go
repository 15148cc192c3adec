// Package operate has the operator's commands: it finds the tasks that need a person, runs them again, and creates
// agents from files. It calls Paperclip with a person's key, and only reads the host's records.
package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// Server is a Paperclip server, and the adapters directory that serves it.
type Server struct {
	API client.Client
	Dir adapterdir.Dir
	// Types are those that this adapter serves there.
	Types []string
	// Progress gets a line for each step.
	Progress io.Writer
}

func (s Server) records() store.Store { return store.Store{Dir: s.Dir.Runs()} }

// say keeps other people's text from steering the terminal.
func (s Server) say(format string, args ...any) {
	if s.Progress != nil {
		_, _ = fmt.Fprintln(s.Progress,
			strings.Join(strings.FieldsFunc(fmt.Sprintf(format, args...), unicode.IsControl), " "))
	}
}

func (s Server) task(task client.Summary) client.Task {
	return client.Task{Client: s.API, ID: task.ID, CompanyID: task.CompanyID, AgentID: task.AssigneeAgentID}
}

// stateOf returns the zero value for a task without a record, or one that this user may not read.
func (s Server) stateOf(task client.Summary) store.TaskState {
	state, _ := s.records().TaskStateOf(task.AssigneeAgentID, task.ID)
	return *cmp.Or(state, &store.TaskState{})
}

// find takes a task's key in any letter case, or its id.
func (s Server) find(ctx context.Context, name string) (client.Details, error) {
	name = strings.TrimSpace(name)
	if !isID(name) {
		name = strings.ToUpper(name)
	}
	details, err := client.Task{Client: s.API, ID: name}.Read(ctx)
	if status := client.StatusOf(err); status != http.StatusNotFound && status != http.StatusBadRequest {
		return details, err
	}
	var keys []string
	companies, _ := s.API.Companies(ctx) // They are only for the suggestion.
	for _, company := range companies {
		tasks, _ := s.API.Tasks(ctx, company.ID, openStatuses...)
		for _, task := range tasks {
			keys = append(keys, task.Identifier)
		}
	}
	return details, fmt.Errorf("there is no task %q%s", name, agentconfig.Suggestion(name, keys))
}

var uuid = sync.OnceValue(
	func() *regexp.Regexp { return regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`) },
)

func isID(text string) bool { return uuid().MatchString(text) }

// pick returns the one id whose name is wanted, in any letter case, or that is wanted itself. names has each id's.
func pick(kind, wanted string, names map[string]string) (string, error) {
	if _, isKnown := names[wanted]; isKnown {
		return wanted, nil
	}
	var ids []string
	for id, name := range names {
		if strings.EqualFold(strings.TrimSpace(name), strings.TrimSpace(wanted)) {
			ids = append(ids, id)
		}
	}
	switch slices.Sort(ids); len(ids) {
	case 1:
		return ids[0], nil
	case 0:
		return "", unknownError(
			fmt.Sprintf("there is no %s %q%s", kind, wanted, agentconfig.Suggestion(wanted, slices.Sorted(maps.Values(names)))),
		)
	default:
		return "", fmt.Errorf("more than one %s is named %q; give one of the ids %s", kind, wanted, strings.Join(ids, ", "))
	}
}

type unknownError string

func (e unknownError) Error() string { return string(e) }

// AgentID takes an agent's name or id. Without an answer from the server, it goes by the agents that have run here, and
// takes on trust what can be another's id: a word with a digit that is no near miss of a name.
func (s Server) AgentID(ctx context.Context, wanted string) (string, error) {
	names := map[string]string{}
	for id, agent := range runs.Outcomes(s.Dir.Runs()) {
		names[id] = agent.Name
	}
	stored, _ := adapterdir.AgentState{Dir: s.Dir.Runs(), ID: wanted}.Stored() // Whoever reads it says what is wrong.
	if _, hasRun := names[wanted]; hasRun || stored.Version > 0 {
		return wanted, nil
	}
	agents, err := s.allAgents(ctx)
	if err == nil {
		clear(names)
		for _, agent := range agents {
			names[agent.ID] = agent.Name
		}
	}
	id, unknown := pick("agent", wanted, names)
	mayBeID := strings.ContainsAny(wanted, "0123456789") &&
		agentconfig.Suggestion(wanted, slices.Collect(maps.Values(names))) == ""
	if err != nil && mayBeID && errors.As(unknown, new(unknownError)) {
		return wanted, nil
	}
	return id, unknown
}

func (s Server) allAgents(ctx context.Context) (all []client.Agent, err error) {
	companies, err := s.API.Companies(ctx)
	for _, company := range companies {
		agents, err := s.API.Agents(ctx, company.ID)
		if err != nil {
			return nil, err
		}
		all = append(all, agents...)
	}
	return all, err
}

// Replay gives a request all that the task's last run got. dir gets its input files.
func (s Server) Replay(ctx context.Context, name, dir string, req *shared.Request) error {
	details, err := s.find(ctx, name)
	if err != nil {
		return err
	}
	return task.Replay(ctx, s.task(details.Summary), details, s.records(), dir, req)
}
