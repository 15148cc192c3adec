package plugin

import (
	"context"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// RunOnTarget takes over the process if another machine's adapter started it, as the far side of its runs. Otherwise it
// returns at once. A program whose configs may have a target calls it in main.
func (a *Adapter) RunOnTarget() { remote.Main(engine{a}) }

// engine is the adapter, as the far side sees it.
type engine struct{ *Adapter }

func (e engine) Release() string { return e.version }

func (e engine) Run(ctx context.Context, in resolve.Input, sink shared.Sink) shared.Result {
	ctx, release := in.CancelOnKill(ctx)
	defer release()
	return e.executeHere(ctx, in, report.NewRecorder(e.version, in, sink))
}

func (e engine) Test(in resolve.Input) shared.Report {
	checks := e.testHere(in)
	return shared.Report{Checks: slices.Insert(checks, 0, e.abilities())}
}

// trip is a request on its way to a target.
type trip struct {
	resolve.RemoteRequest
	remote.Request
}

// planTrip looks at this machine only. Close the trip's files.
func (a *Adapter) planTrip(in resolve.Input, name string, isEnvironment bool) *trip {
	t := &trip{RemoteRequest: resolve.ForTarget(in, a.machine(), name), Request: remote.Request{Files: &remote.Files{}}}
	target, problem := config.FindTarget(adaptersDir(), name)
	if isEnvironment && in.Config.Target == config.Local {
		problem = fault.New(shared.CodeInvalidConfig, "The config's target is local, and the agent's environment is remote.").Remedy("Change one of them.")
	} else if isEnvironment && problem != nil {
		problem.Message = "The agent's environment is remote, so it runs only on the target of that name. " + problem.Message
	}
	t.Fail(problem)
	if !t.Failed() && len(t.Config.Files) > 0 {
		t.Fail(t.Files.Select(t.FilesFrom, t.Config.Files, t.Hidden))
	}
	t.Destination = remote.Destination{
		Target: target, RunID: in.RunID, AgentID: in.Agent.ID, Timeout: t.Config.Timeout, Grace: t.Config.Grace, MemoryMB: t.Config.Limits[config.MemoryMB], OnWait: func(string) {},
	}
	t.Call = remote.Call{
		Request: remote.JSONRequest{Request: t.RemoteRequest.Request}, HasFiles: len(t.Files.Own) > 0, Gateway: t.Gateway, Policy: t.Policy.Document, PolicyAt: t.Policy.File, AgentFiles: t.AgentFiles,
	}
	inputs := slices.Clone(in.Inputs)
	for _, subtask := range in.Subtasks {
		t.Call.SubtaskInputs, inputs = append(t.Call.SubtaskInputs, subtask.Inputs), append(inputs, subtask.Inputs...)
	}
	for _, input := range inputs {
		t.Files.Inputs = append(t.Files.Inputs, input.Path)
	}
	return t
}

// executeThere applies the policy and takes the slot here.
func (a *Adapter) executeThere(ctx context.Context, in resolve.Input, rec *report.Recorder, name string, isEnvironment bool) shared.Result {
	t := &trip{Request: remote.Request{Files: &remote.Files{}}}
	defer func() { t.Files.Close() }()
	makePlan := func() resolve.Plan {
		t.Files.Close()
		t = a.planTrip(in, name, isEnvironment)
		return t.Plan
	}
	plan, place := a.admit(ctx, rec.Warn, makePlan(), makePlan)
	if plan.Failed() {
		return rec.Return(rec.Refuse(plan), name)
	}
	defer place.Release()
	if t.Pass.API != nil {
		defer a.gateway.Admit(t.Pass)()
	}
	rec.TellFindings(plan)
	t.Stdin = in.Stdin
	if in.Stdin == nil && in.StdinFile != nil && in.Config.Stdin == "" && !in.Config.TaskOnStdin {
		t.Stdin = in.StdinFile
	}
	t.Call.HasStdin, t.Kill, t.Sink = t.Stdin != nil, in.Kill, rec.Relay
	t.OnWait = func(line string) { rec.Relay(shared.Event{Warning: report.ForDisplay(in.Masker, line)}) }
	end, failure := a.targets.Do(ctx, t.Request)
	result := end.Result
	result.State, result.Duration, result.CPU, result.PeakMemoryBytes = end.State, end.Duration, end.CPU, end.PeakMemoryBytes
	if failure != nil {
		result = rec.Lose(failure.Fault, failure.IsUnstarted)
		if failure.IsTransient {
			result.ErrorFamily = "transient_upstream"
		}
	}
	return rec.Return(result, name)
}

// testThere really reaches the target, which on Kubernetes takes a Job.
func (a *Adapter) testThere(ctx context.Context, in resolve.Input, name string, isEnvironment bool) []shared.Check {
	t := a.planTrip(in, name, isEnvironment)
	defer t.Files.Close()
	t.Call.IsTest = true
	if t.Failed() {
		return problemsOf(t.Plan)
	}
	end, failure := a.targets.Do(ctx, t.Request)
	if failure != nil {
		t.Fail(failure.Under(fault.CheckTarget))
	}
	return append(problemsOf(t.Plan), end.Report.Checks...)
}
