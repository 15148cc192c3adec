package plugin

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// RunOnTarget takes over the process if another machine's adapter started it, as the daemon of its runs. Otherwise it
// returns at once. A program whose configs may have a target calls it in main.
func (a *Adapter) RunOnTarget() { remote.Main(engine{a}) }

// engine is the adapter, as the daemon sees it.
type engine struct{ *Adapter }

func (e engine) Release() string { return e.version }

func parseRemote(req shared.Request, from spec.RemoteInput) resolve.Input {
	in := resolve.Parse(req)
	in.Remote = &from
	return in
}

func (engine) User(req shared.Request, from spec.RemoteInput) (*process.User, *fault.Fault) {
	return resolve.UserOf(parseRemote(req, from))
}

func (engine) Cwd(req shared.Request, from spec.RemoteInput, user *process.User) (string, *fault.Fault) {
	return resolve.CwdOf(parseRemote(req, from), user)
}

func (e engine) Run(ctx context.Context, req shared.Request, from spec.RemoteInput, sink shared.Sink) shared.Result {
	in := parseRemote(req, from)
	rec := e.newRecorder(in, sink)
	rec.ReturnKeptFiles(from.KeptDir)
	return e.executeHere(ctx, in, rec)
}

// Test has a call's files in the base directory, so that it changes nothing in a fixed cwd. It speaks of them as if
// they were there.
func (e engine) Test(req shared.Request, from spec.RemoteInput) shared.Report {
	in := parseRemote(req, from)
	checks := e.testHere(in)
	lacksCommand := slices.ContainsFunc(checks, func(check shared.Check) bool {
		return check.Level == shared.LevelError && check.Code == fault.CheckCommandUnresolvable
	})
	if user, _ := resolve.UserOf(in); from.IgnoresCwd && in.Config.Cwd != "" && lacksCommand {
		if cwd, problem := resolve.CwdOf(in, user); problem == nil {
			in.Config.Cwd = ""
			checks = e.testHere(in)
			for i := range checks {
				checks[i].Message = strings.ReplaceAll(checks[i].Message, req.BaseDir, cwd)
			}
		}
	}
	return shared.Report{Checks: slices.Insert(checks, 0, e.abilities())}
}

// planThere looks at this machine only. Close the call's files.
func (a *Adapter) planThere(in resolve.Input, name string, isEnvironment bool) (plan resolve.Plan, call remote.Call) {
	var there resolve.RemoteRequest
	plan = a.plan(func(machine resolve.Machine) resolve.Plan {
		there = resolve.ForTarget(in, machine, name)
		return there.Plan
	})
	target, problem := config.FindTarget(adaptersDir(), name)
	if isEnvironment && problem != nil {
		problem.Message = "The agent's environment is remote, so it runs only on the target of that name. " + problem.Message
	}
	plan.Fail(problem)
	cfg := plan.Config
	call.Destination = remote.Destination{
		Target:   target,
		RunID:    in.RunID,
		AgentID:  in.Agent.ID,
		Timeout:  cfg.Timeout,
		Grace:    cfg.Grace,
		MemoryMB: cfg.Limits[spec.MemoryMB],
		OnWait:   func(string) {},
	}
	call.Header = remote.Header{
		RemoteInput: spec.RemoteInput{Policy: plan.Policy.Document, PolicyAt: plan.Policy.File, AgentFiles: there.AgentFiles},
		Config:      there.Request.Config, Gateway: there.Gateway,
	}
	if !plan.Failed() && len(cfg.Files) > 0 && !plan.Fail(call.Files.Select(there.FilesFrom, cfg.Files, there.Hidden)) {
		plan.Warnings = append(plan.Warnings, call.Files.Warnings()...)
		if cfg.Cwd != "" {
			call.CompareWithLastCopy(filepath.Join(adaptersDir(), shared.RunsDir, "copies"), cfg.Cwd)
		}
	}
	call.Request = there.Request
	call.Request.StdinFile = nil // A descriptor cannot leave this machine.
	if in.Stdin == nil && in.StdinFile != nil && in.Config.Stdin == "" && !in.Config.TaskOnStdin {
		call.Request.Stdin = in.StdinFile
	}
	return plan, call
}

// executeThere applies the policy and takes the slot here.
func (a *Adapter) executeThere(
	ctx context.Context, in resolve.Input, rec *report.Recorder, name string, isEnvironment bool,
) shared.Result {
	var call remote.Call
	defer func() { call.Files.Close() }()
	makePlan := func() (plan resolve.Plan) {
		call.Files.Close()
		plan, call = a.planThere(in, name, isEnvironment)
		return plan
	}
	plan, slot := a.admit(ctx, rec.Warn, makePlan(), makePlan)
	if plan.Failed() {
		return rec.Return(rec.Refuse(plan.Findings), name)
	}
	defer slot.Release()
	if plan.Pass.API != nil {
		defer a.gateway.Admit(plan.Pass)()
	}
	rec.TellFindings(plan.Resolved)
	call.OnWait = func(line string) { rec.Relay(shared.Event{Warning: report.ForDisplay(in.Masker, line)}) }
	call.OnLink = func(state shared.LinkState) { rec.Relay(shared.Event{Link: state}) }
	call.Header.KeptDir = rec.ExpectKeptFiles()
	result, failure := a.targets.Execute(ctx, call, rec.Relay)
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
	plan, call := a.planThere(in, name, isEnvironment)
	defer call.Files.Close()
	if plan.Failed() {
		return problemsOf(plan)
	}
	tested, failure := a.targets.Test(ctx, call)
	if failure != nil {
		plan.Fail(failure.Under(fault.CheckTarget))
	}
	return append(problemsOf(plan), tested.Checks...)
}
