package paperclip

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/install"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/notify"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/operate"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Task is one that needs a person.
type Task struct {
	// Task is its key, such as DAT-53.
	Task string `json:"task"`
	ID   string `json:"id"`
	// Agent is its agent's name.
	Agent string `json:"agent"`
	// State is "failed", "held", "stuck" or "asking".
	State string    `json:"state"`
	Since time.Time `json:"since"`
	Cause string    `json:"cause"`
	// Next is the command that goes on from here.
	Next string `json:"next"`
}

// Tasks lists the tasks of this adapter's agents that need a person, oldest first.
func (in Installation) Tasks(ctx context.Context) ([]Task, error) {
	server, err := install.Target(in).Server(ctx)
	if err != nil {
		return nil, err
	}
	found, err := server.Tasks(ctx)
	all := make([]Task, len(found))
	for i, task := range found {
		all[i] = Task(task)
	}
	return all, err
}

// Retry lifts every hold of the tasks, which it takes by key or id, and returns once each has a new run. For a parent
// it does that for the sub-tasks that failed or are stuck, and has it join again. It first tells Progress what it will
// run.
func (in Installation) Retry(ctx context.Context, tasks []string, dryRun bool) error {
	server, err := install.Target(in).Server(ctx)
	if err != nil {
		return err
	}
	return server.Retry(ctx, tasks, dryRun)
}

// Replay gives a request that has its config all that a task's last run got: its text, parameters, answer, inputs, the
// results of its sub-tasks, and a copy of the agent's state. It puts the input files into dir, and changes nothing
// else.
func (in Installation) Replay(ctx context.Context, task, dir string, req *shared.Request) error {
	server, err := install.Target(in).Server(ctx)
	if err != nil {
		return err
	}
	return server.Replay(ctx, task, dir, req)
}

// AgentFile is an agent as a file describes it.
type AgentFile struct {
	// Path is the file's. The agent runs in its directory, unless Config says otherwise.
	Path, Name string
	// AdapterType may be empty.
	AdapterType string
	Config      json.RawMessage
	// Members are further ones of Paperclip's agent, such as runtimeConfig.
	Members map[string]json.RawMessage
}

// Apply creates or updates each file's agent, and tells Progress what changes. It changes nothing unless every file is
// right. company is a name or an id, and may be empty if the server has only one.
func (in Installation) Apply(ctx context.Context, files []AgentFile, company string, dryRun bool) error {
	server, err := install.Target(in).Server(ctx)
	if err != nil {
		return err
	}
	all := make([]operate.AgentFile, len(files))
	for i, file := range files {
		all[i] = operate.AgentFile(file)
	}
	return server.Apply(ctx, all, company, dryRun)
}

// AgentID takes an agent's name or id. It works without the server for an agent that has run here.
func (in Installation) AgentID(ctx context.Context, agent string) (string, error) {
	dir, err := adapterdir.Open(in.Dir)
	if err != nil {
		return "", err
	}
	return operate.Server{API: client.Client{URL: in.URL, Key: in.APIKey}, Dir: dir}.AgentID(ctx, agent)
}

// SendTestAlert posts an event to the webhook of notify.json. It calls no server.
func (in Installation) SendTestAlert(ctx context.Context) error {
	dir, err := adapterdir.Open(in.Dir)
	if err != nil {
		return err
	}
	return notify.OutboxOf(string(dir)).SendTest(ctx)
}

// WriteMetrics writes, in Prometheus's text format, how each agent of the host's adapters directory is doing.
func WriteMetrics(ctx context.Context, h *host.Host, out io.Writer) error {
	return operate.WriteMetrics(ctx, registryOf(h.Adapter(shared.TypeProcess)), out)
}

func registryOf(adapter shared.Adapter) *runs.Registry {
	return adapter.(interface{ Registry() *runs.Registry }).Registry()
}
