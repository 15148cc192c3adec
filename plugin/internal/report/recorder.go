// Package report is what a run tells its host: events as they happen, then its attachments and its result. Everything
// passes through a Recorder, and is masked on the way.
package report

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/agent"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const (
	maxSummaryBytes = 16 << 10
	maxMessageBytes = 4 << 10
	maxShownValue   = 512
	maxShownArgs    = 512
)

// Recorder follows one run.
type Recorder struct {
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
	objects *scan.JSON
	agent   *agent.Reader
	printed finder
	// declared is the command's own result, joined with what an agent printed. invalid says why it cannot be honoured, and
	// fallbackSummary is for a result without a summary.
	declared        *declaration
	invalid         *fault.Fault
	fallbackSummary string
	// hasAnswered is true when an agent CLI has ended its turn without a failure.
	hasAnswered bool
	// session is the previous run's.
	session []byte
}

// capture is one output stream after masking.
type capture struct {
	mask *mask.Stream
	process.Tail
}

// Options are what a recorder must know before the request is resolved.
type Options struct {
	// Version is the adapter's release.
	Version      string
	Masker       *mask.Masker
	CaptureBytes int
	// SearchesStdout is false when only the result file counts.
	SearchesStdout bool
}

// NewRecorder starts the record of a run.
func NewRecorder(req shared.Request, options Options, sink shared.Sink) *Recorder {
	r := &Recorder{
		version:      options.Version,
		secrets:      req.Secrets,
		captureBytes: options.CaptureBytes,
		sink:         sink,
		session:      req.Session,
	}
	if options.SearchesStdout {
		r.agent = agent.NewReader(req.Session)
		r.printed.Agent = r.agent
		r.objects = &scan.JSON{Keeps: isResultKey, Marks: slices.Concat(keyParts, agent.Marks), Take: func(o scan.Object) {
			r.agent.Take(o)
			r.printed.Take(o)
		}}
	}
	r.setMasker(options.Masker)
	return r
}

// setMasker comes before any output.
func (r *Recorder) setMasker(masker *mask.Masker) {
	r.masker = masker
	for _, c := range []*capture{&r.stdout, &r.stderr} {
		*c = capture{masker.Stream(), process.Tail{Limit: max(r.captureBytes, maxSummaryBytes)}}
	}
}

// ForDisplay masks a message, and only then cuts it, so that no part of a secret is left.
func ForDisplay(masker *mask.Masker, message string) string {
	return head(masker.Text(message), maxMessageBytes)
}

func (r *Recorder) forDisplay(message string) string { return ForDisplay(r.masker, message) }

func (r *Recorder) send(event shared.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sink.Send(event)
}

// Warn sends a warning, and keeps it for the result.
func (r *Recorder) Warn(warning string) {
	warning = r.forDisplay(warning)
	r.warnings = append(r.warnings, warning)
	r.send(shared.Event{Warning: warning})
}

// LeaveOut warns of something that the run asked for or made, and that is dropped.
func (r *Recorder) LeaveOut(sentence string) {
	r.Warn(sentence)
	r.leftOut = append(r.leftOut, r.warnings[len(r.warnings)-1])
}

func (r *Recorder) warnAll(warnings []string) {
	for _, warning := range warnings {
		r.Warn(warning)
	}
}

// TellFindings reports what is wrong with a plan that can run.
func (r *Recorder) TellFindings(plan spec.Resolved) {
	r.warnAll(plan.Warnings)
	for _, sentence := range plan.LeftOut {
		r.LeaveOut(sentence)
	}
}

// Announce reports the plan's warnings, and what is about to run.
func (r *Recorder) Announce(plan spec.Resolved) {
	// The stand-in tokens are good for nothing after the run, but are during it.
	if more := slices.AppendSeq(plan.Job.Broker.Values(), maps.Keys(plan.Pass.Tokens)); len(more) > 0 {
		r.setMasker(r.masker.WithDeclared(more...))
	}
	r.TellFindings(plan)
	command := plan.Job.Command
	invocation := &shared.Invocation{
		Command: r.forDisplay(command.Path),
		Cwd:     r.forDisplay(plan.GivenCwd),
		Args:    []string{},
		Env:     make(map[string]string, len(plan.OwnEnv)),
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

// Stdout takes a piece of the command's output. It may overlap with Stderr and Progress.
func (r *Recorder) Stdout(data []byte) {
	if r.objects != nil {
		r.objects.Write(data)
	}
	r.pass(r.stdout.mask.Next(data), nil)
}

// Stderr is Stdout for the other stream.
func (r *Recorder) Stderr(data []byte) { r.pass(nil, r.stderr.mask.Next(data)) }

// Spawned tells the host that the command has started.
func (r *Recorder) Spawned(spawned shared.Spawned) { r.send(shared.Event{Spawned: &spawned}) }

// pass keeps and sends masked output.
func (r *Recorder) pass(stdout, stderr []byte) {
	if len(stdout) > 0 {
		_, _ = r.stdout.Write(stdout)
		r.send(shared.Event{Stdout: stdout})
	}
	if len(stderr) > 0 {
		_, _ = r.stderr.Write(stderr)
		r.send(shared.Event{Stderr: stderr})
	}
}

const maxProgressBytes = 512

// Progress takes a line as the command wrote it. One without its line break may end in the first half of a secret.
func (r *Recorder) Progress(line string) {
	masked := string(r.masker.Stream().Next([]byte(line)))
	if text := strings.TrimSpace(r.masker.Text(scan.PlainText(masked))); text != "" {
		r.send(shared.Event{Progress: head(strings.ToValidUTF8(text, "\uFFFD"), maxProgressBytes)})
	}
}

// head cuts text to at most n bytes, between characters.
func head(text string, n int) string {
	const ellipsis = "…"
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n-len(ellipsis)], "") + ellipsis
}

// What follows is for a run on a target, which has a record of its own there.

// Relay passes on an event, which is masked already. It keeps the end of the output, in case the run is lost.
func (r *Recorder) Relay(event shared.Event) {
	if len(event.Stdout)+len(event.Stderr) > 0 {
		r.pass(event.Stdout, event.Stderr)
	} else if file := event.Attachment; file != nil && file.ContentType == keptPiece {
		r.files.receiving.add(file)
	} else {
		r.send(event)
	}
}

// Lose is the result of a run that the target did not report on.
func (r *Recorder) Lose(problem *fault.Fault, isUnstarted bool) shared.Result {
	result := r.refusal(problem)
	result.NotStarted, result.ResultJSON = isUnstarted, r.details(nil, spec.Outcome{Reason: spec.Lost}, nil)
	return result
}

// Return completes the result of a run on the target.
func (r *Recorder) Return(result shared.Result, target string) shared.Result {
	r.files.receiving.fail(&result)
	var details map[string]json.RawMessage
	var warnings []string
	_ = json.Unmarshal(result.ResultJSON, &details) // A record made it.
	_ = json.Unmarshal(details["adapterWarnings"], &warnings)
	all := map[string]any{}
	for key, value := range details {
		all[key] = value
	}
	all["target"] = target
	if len(r.warnings) > 0 && !slices.Equal(warnings, r.warnings) {
		all["adapterWarnings"] = append(r.warnings, warnings...)
	}
	result.ResultJSON, _ = json.Marshal(all) // It holds only JSON values.
	result.LeftOut, result.AdapterVersion, result.ErrorMessage = append(r.leftOut, result.LeftOut...), r.version,
		r.forDisplay(result.ErrorMessage)
	return result
}
