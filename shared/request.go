package shared

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// MaxRequestBytes is the most that the values of one Request may add up to.
const MaxRequestBytes = 32 << 20

// Request is everything that a host knows about one run. Only Config is required.
type Request struct {
	RunID string
	Agent Agent

	// Config is the adapter's configuration, a JSON object.
	Config json.RawMessage
	// BaseConfig, unless nil, is the agent's own configuration, over which a task has laid overrides to make Config. The
	// run is refused if those loosen its confinement.
	BaseConfig json.RawMessage
	// Context is Paperclip's run context (task, wake reason, workspace), a JSON object.
	Context json.RawMessage
	// Session is the SessionParams of the previous run.
	Session json.RawMessage
	// Params is the payload of the trigger that made the task, a JSON object with the routine's values under "variables".
	Params json.RawMessage
	// Answer is set in the run that an answer woke.
	Answer Answer
	// Attempt numbers the tries at the same work, from 1. 0 counts as 1.
	Attempt int
	// Inputs are the task's files. Subtasks is set in the run that joins them, in the order of their creation.
	Inputs   []Input
	Subtasks []SubtaskResult
	// State, unless nil, is what the agent's last success left in Result.State. It is empty at first.
	State []byte

	// Stdin, unless nil, is streamed to the work as it reads. If reading it fails, the run is cancelled. A Read that is
	// blocked when the run ends is left to return by itself.
	Stdin io.Reader
	// StdinFile, unless nil, becomes the work's input itself, so that what it does not read stays unread. It reaches a
	// plugin only on Unix. An adapter that runs no process here ignores it, as does a run with any other input.
	StdinFile *os.File

	// BaseDir anchors relative paths in Config. Empty means the host's working directory.
	BaseDir string
	// HostEnv is the environment to inherit from, as NAME=value. Empty means the host's own; for none, use NoEnv.
	HostEnv []string
	// RunEnv holds further variables of this run. They win over those in Config.
	RunEnv map[string]string

	// APIURL and AuthToken let the run call Paperclip. PAPERCLIP_API_URL in RunEnv gives an unconfined command
	// another address of the same server.
	APIURL    string
	AuthToken string
	// Secrets are values to mask in all that the run reports. AuthToken is masked without being listed.
	Secrets []string

	// MCPServers are the agent's. Their tokens are masked without being listed.
	MCPServers []MCPServer
	// Offered are folders of the host's that hold the agent's instructions and skills. A confined command gets those that
	// Config names in them, whatever its user or a policy may read.
	Offered []string

	// Protected are files of the host's that a confined command must leave alone.
	Protected Protected

	// Requires names the capabilities that the run must not go without.
	Requires []string

	// Kill, once closed, cancels the run and skips what is left of its grace period. It may be nil. An adapter
	// that is served as a plugin sees its ctx end as well.
	Kill <-chan struct{}
}

// MCPServer speaks the Model Context Protocol over HTTP. Token is for a bearer, and may be empty.
type MCPServer struct{ Name, URL, Token string }

// Protected holds absolute paths. The process adapter refuses a confined run if it cannot protect one.
type Protected struct {
	// ReadOnly is for such as the file that the config came from, and Hidden for secrets.
	ReadOnly, Hidden []string
}

// NoEnv returns a HostEnv with no variable in it.
func NoEnv() []string { return []string{""} }

// CancelOnKill returns a context that also ends when Kill closes. Call release when the run is over.
func (r Request) CancelOnKill(ctx context.Context) (_ context.Context, release func()) {
	if r.Kill == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	select {
	case <-r.Kill:
		cancel()
	default:
		go func() {
			select {
			case <-r.Kill:
				cancel()
			case <-ctx.Done():
			}
		}()
	}
	return ctx, cancel
}

// Agent is the Paperclip agent that a run belongs to.
type Agent struct {
	ID        string `json:"id"`
	CompanyID string `json:"companyId"`
	Name      string `json:"name"`
}

// Oversized returns the result for a request past MaxRequestBytes.
func (r Request) Oversized() (Result, bool) {
	size := len(r.Config) + len(r.BaseConfig) + len(r.Context) + len(r.Session) + len(r.Params) + len(r.State)
	size += len(r.Answer.Text) + len(r.AuthToken) + len(r.Agent.Name)
	for _, subtask := range r.Subtasks {
		size += len(subtask.Title) + len(subtask.Params) + len(subtask.ResultJSON)
		size += len(subtask.Summary) + len(subtask.ErrorMessage)
	}
	for _, list := range [][]string{r.HostEnv, r.Secrets} {
		for _, value := range list {
			size += len(value)
		}
	}
	for name, value := range r.RunEnv {
		size += len(name) + len(value)
	}
	if size <= MaxRequestBytes {
		return Result{}, false
	}
	return TooLarge(int64(size)), true
}

// TooLarge is the result for a request of a size past MaxRequestBytes.
func TooLarge(size int64) Result {
	return Refusal(CodeInvalidConfig,
		fmt.Sprintf("The request is %d bytes, over the limit of 32 MiB. Pass large input in a file.", size))
}

// MaxStateBytes is the most that Result.State may hold.
const MaxStateBytes = 1 << 20

// What the Inputs of a request and of its sub-tasks may add up to.
const (
	MaxInputBytes = 2 << 30
	MaxInputFiles = 10_000
)

// Input is a file for the run to read.
type Input struct {
	// Name is what the run is to know it by. Package host makes it a plain file name that no other in its list has.
	Name string
	// Path is where it is on the host's machine, until the run has ended.
	Path string
}

// SubtaskResult is how a Subtask ended.
type SubtaskResult struct {
	ID     string          `json:"id"`
	Title  string          `json:"title"`
	Params json.RawMessage `json:"params"`
	// Status is "done", "failed" or "cancelled". It is "skipped" for one that was closed without a successful run.
	Status       string          `json:"status"`
	Summary      string          `json:"summary"`
	ResultJSON   json.RawMessage `json:"resultJson"`
	ErrorMessage string          `json:"errorMessage"`
	// Inputs are its attachments.
	Inputs []Input `json:"-"`
}

// OnFailure is what a task does about a sub-task that fails or is cancelled.
type OnFailure string

// A task waits until such a sub-task is done, unless it is to continue.
const (
	OnFailureWait     OnFailure = "wait"
	OnFailureContinue OnFailure = "continue"
)
