// Package record is what a run tells its host: events as they happen, and then the result. Everything passes through
// it, and is masked on the way.
package record

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/agent"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/jsonscan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/structured"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/pool"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const (
	maxSummaryBytes = 16 << 10
	maxMessageBytes = 4 << 10
	maxShownValue   = 512
	maxShownArgs    = 512
)

// Record follows one run.
type Record struct {
	version           string
	masker            *mask.Masker
	secrets           []string
	captureBytes      int
	warnings, leftOut []string
	files             files

	mu             sync.Mutex // one call of sink at a time
	sink           shared.Sink
	stdout, stderr capture
	// objects are those of stdout before masking, which could damage the JSON. They go to agent and to printed, unless
	// the config says not to.
	objects *jsonscan.Scanner
	agent   *agent.Reader
	printed structured.Finder
	// session is the previous run's.
	session []byte
}

// capture is one output stream after masking.
type capture struct {
	mask *mask.Stream
	tail
}

// New starts the record of a run by the adapter's release version.
func New(version string, in resolve.Input, sink shared.Sink) *Record {
	r := &Record{
		version: version, secrets: in.Secrets, captureBytes: in.Config.CaptureBytes,
		sink: sink,
	}
	r.session = in.Session
	if !in.Config.ResultFromFileOnly {
		r.agent = agent.NewReader(in.Session)
		r.printed.Agent = r.agent
		r.objects = &jsonscan.Scanner{Keeps: structured.IsResultKey, Take: func(o jsonscan.Object) {
			r.agent.Take(o)
			r.printed.Take(o)
		}}
	}
	r.setMasker(in.Masker)
	return r
}

// setMasker comes before any output.
func (r *Record) setMasker(masker *mask.Masker) {
	r.masker = masker
	for _, c := range []*capture{&r.stdout, &r.stderr} {
		*c = capture{masker.Stream(), tail{limit: max(r.captureBytes, maxSummaryBytes)}}
	}
}

// ForDisplay masks a message, and only then cuts it, so that no part of a secret is left.
func ForDisplay(masker *mask.Masker, message string) string {
	return head(masker.Text(message), maxMessageBytes)
}

func (r *Record) forDisplay(message string) string { return ForDisplay(r.masker, message) }

func (r *Record) send(event shared.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sink.Send(event)
}

// Warn sends a warning, and keeps it for the result.
func (r *Record) Warn(warning string) {
	warning = r.forDisplay(warning)
	r.warnings = append(r.warnings, warning)
	r.send(shared.Event{Warning: warning})
}

// LeaveOut warns of something that the run asked for or made, and that is dropped.
func (r *Record) LeaveOut(sentence string) {
	r.Warn(sentence)
	r.leftOut = append(r.leftOut, r.warnings[len(r.warnings)-1])
}

func (r *Record) warnAll(warnings []string) {
	for _, warning := range warnings {
		r.Warn(warning)
	}
}

// TellFindings reports what is wrong with a plan that can run.
func (r *Record) TellFindings(plan resolve.Plan) {
	r.warnAll(plan.Warnings)
	for _, sentence := range plan.LeftOut {
		r.LeaveOut(sentence)
	}
}

// Announce reports the plan's warnings, and what is about to run.
func (r *Record) Announce(plan resolve.Plan) {
	// The stand-in tokens are good for nothing after the run, but are during it.
	if more := slices.AppendSeq(plan.Job.Broker.Values(), maps.Keys(plan.Pass.Tokens)); len(more) > 0 {
		r.setMasker(r.masker.WithDeclared(more...))
	}
	r.TellFindings(plan)
	command := plan.Job.Command
	invocation := &shared.Invocation{
		Command: r.forDisplay(command.Path), Cwd: r.forDisplay(plan.Cwd.Path), Args: []string{}, Env: make(map[string]string, len(plan.OwnEnv)),
	}
	// A million arguments would not fit a message, and nobody reads them.
	for _, arg := range command.Args[1:min(len(command.Args), 1+maxShownArgs)] {
		invocation.Args = append(invocation.Args, r.forDisplay(arg))
	}
	for name, value := range plan.OwnEnv {
		// Here the name gives a secret away, so one too short for the masker is hidden as well.
		if value != "" && (mask.LooksSecret(name, value) || slices.Contains(r.secrets, value)) {
			value = mask.Mark
		}
		invocation.Env[r.masker.Text(name)] = head(r.masker.Text(value), maxShownValue)
	}
	r.send(shared.Event{Invocation: invocation})
}

// Observer takes the events of a job with that grace period.
func (r *Record) Observer(grace time.Duration) pool.Observer {
	return pool.Observer{
		Spawned: func(s pool.Spawned) {
			r.send(shared.Event{Spawned: &shared.Spawned{
				PID: s.PID, Group: job.GroupOf(s.PID), StartedAt: time.Now().UTC(), Supervisor: s.Supervisor, StopTimeout: grace + pool.StuckMargin,
			}})
		},
		Stdout: func(data []byte) {
			if r.objects != nil {
				r.objects.Write(data)
			}
			r.pass(r.stdout.mask.Next(data), nil)
		},
		Progress: r.progress,
		Stderr:   func(data []byte) { r.pass(nil, r.stderr.mask.Next(data)) },
	}
}

// pass keeps and sends masked output.
func (r *Record) pass(stdout, stderr []byte) {
	if len(stdout) > 0 {
		r.stdout.write(stdout)
		r.send(shared.Event{Stdout: stdout})
	}
	if len(stderr) > 0 {
		r.stderr.write(stderr)
		r.send(shared.Event{Stderr: stderr})
	}
}
