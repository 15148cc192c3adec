// Package resolve turns a request into a job. Each step is a function from values to values, and none changes anything
// on disk. The environment test and a real run both start from the plan, so they cannot disagree.
package resolve

import (
	"cmp"
	"os"
	"runtime"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Machine is what the plugin knows of its surroundings.
type Machine struct {
	// AdaptersDir is empty when there is none, and so no policy.
	AdaptersDir string
	// Support is called only for a sandboxed run.
	Support func() spec.Support
	// Nameserver is the address that sandboxes' names are looked up at, or empty for the system's.
	Nameserver string
	// GatewayPort stands for Paperclip. It is 0 until a plan has needed it, and such a plan must be made again.
	GatewayPort uint16
	// Cgroup is where runs may have cgroups of their own, or empty.
	Cgroup string
	// PrivateInEtc lists what not every user may read there.
	PrivateInEtc func() []string
}

// Plan is a resolved request. With faults, it has what could be worked out in spite of them.
type Plan struct {
	spec.Resolved
	// Config is the one in force, after the policy.
	Config config.Config
	Policy config.Policy
	User   *process.User

	Cwd     Cwd
	Program Program

	// MissingDirs are to be created just before the run.
	MissingDirs []string
	// Placeholders are to stand, during the run, at protected paths that do not exist.
	Placeholders []string
	SandboxHome  Home

	env environment
	api api
}

// Absolute takes a path from the run's home or its working directory.
func (p Plan) Absolute(path string) string {
	return paths.Anchors{Home: p.Home, Base: p.Cwd.Real}.Absolute(path)
}

// Resolve applies the policy as it is now.
func Resolve(in Input, machine Machine) Plan {
	plan := Plan{Config: in.Config}
	plan.Add(in.Findings)
	if in.unusable {
		return plan
	}
	var problem *fault.Fault
	if plan.Policy, problem = in.policy(machine.AdaptersDir); plan.Fail(problem) ||
		plan.Fail(plan.Policy.CheckTarget(config.Local)) {
		return plan
	}
	if plan.Config, problem = plan.Policy.Tighten(in.Config); plan.Fail(problem) {
		return plan
	}
	user, problem := resolveUser(plan.Config.User)
	if plan.Fail(problem) {
		return plan
	}
	plan.User = user
	// Files are looked at with the user's permissions.
	if err := user.Do(func() { plan = resolveJob(plan, in, machine) }); err != nil {
		plan.Fail(fault.New(shared.CodeSandboxUnavailable, "The plugin cannot act as user %s: %v.", user.Name, err).
			Under(fault.CheckUser))
	}
	if plan.env.values == nil { // A fault has left nothing to complete.
		return plan
	}
	addAgentFiles(&plan, in, machine)
	if plan.Job.Broker != nil {
		withStandIns(&plan, in.hostVariable)
	}
	addPipeline(&plan, in)
	bypassProxy(plan.env)
	plan.env, problem = withinExecLimits(plan.env, plan.Program)
	plan.Fail(problem.Under(fault.CheckTooLarge))

	plan.OwnEnv, plan.Job.Command.Env = plan.env.ownValues(), plan.env.list()
	return plan
}

// InheritedSecrets names the host's variables that would reach the command and look like credentials.
func (p Plan) InheritedSecrets() []string { return p.env.inheritedSecrets() }

// resolveJob takes a plan that has its config, policy and user. It gives it an environment only if it gets to the end.
func resolveJob(plan Plan, in Input, machine Machine) Plan {
	cfg, pol, user := plan.Config, plan.Policy, plan.User
	limits, problem := resolveLimits(cfg.Limits)
	plan.Fail(problem)
	context, problem := readContext(in)
	plan.Fail(problem)
	task, taskFindings := resolveTask(in, context.members)
	plan.Add(taskFindings)
	dir := resolveDir(in, cfg, user, context, task)

	inherited := inherit(in.inherited, pol.Inherit, user)
	plan.Home = inherited.home
	plan.Cwd, problem = resolveCwd(cfg, pol, in.BaseDir, inherited.home)
	plan.Fail(problem)
	plan.Add(checkLiteral(in.Config.Sandbox, paths.Anchors{Home: inherited.home, Base: plan.Cwd.Real}))
	configured := withoutCopies(configuredVariables(cfg, pol, user), in.HostEnv, pol.Inherit)
	variables := runVariables(in.Request, context.members, task, dir, plan.Cwd)
	if in.Remote != nil {
		variables.withoutOriginPaths(plan.Cwd)
	}
	env := layerEnvironment(inherited, configured, variables, tempDir(dir))
	if cfg.TTY {
		env = env.onTerminal()
		if runtime.GOOS == "windows" {
			plan.Fail(
				fault.New(shared.CodeInvalidConfig, "Invalid config: tty is not available on Windows.").Remedy("Remove it."))
		}
	}
	if hasVariable(configured["PATH"]) {
		plan.Warn("env.PATH is %q, and nothing in env is expanded. Write the directories out.", configured["PATH"])
	}
	search := search{Anchors: paths.Anchors{Home: inherited.home, Base: plan.Cwd.Path}, Path: env.values["PATH"]}
	plan.Program, problem = resolveProgram(cfg, pol, search, configured, inherited.path)
	if in.Remote != nil && problem != nil && problem.Code == shared.CodeCommandNotFound && hasDirectory(cfg.Command) {
		problem.Remedy(`That path is on the target. A script of this machine's must be named in "files".`)
	}
	plan.Fail(problem)
	if plan.Failed() {
		return plan
	}

	var api api
	if cfg.IsConfined() {
		api, env = resolveAPI(in, context.members, cfg.APIAccess, machine, env)
		plan.Pass = api.pass
	}
	var grants sandboxGrants
	var keys *spec.Keyring
	withholds := cfg.IsConfined() && cfg.Inherit == nil && pol.Inherit == nil
	if cfg.Sandbox != nil {
		if keys, problem = resolveKeys(in, cfg, env, withholds); plan.Fail(problem) {
			return plan
		}
		var findings fault.Findings
		grants, findings = resolveSandbox(sandboxInput{
			wanted:    *cfg.Sandbox,
			policy:    pol,
			machine:   machine,
			api:       api,
			host:      in.hostVariable,
			hasKeys:   keys != nil,
			inherited: inherited,
			env:       env,
			cwd:       plan.Cwd,
			protected: in.Protected,
			limits:    limits.run,
			program:   plan.Program,
			dir:       dir,
		})
		plan.Add(findings)
		if plan.Failed() {
			return plan
		}
		env, dir = grants.home.env, grants.home.dir
		plan.Placeholders, plan.SandboxHome = grants.placeholders, grants.home.Home
	} else if user != nil && user.UID != os.Geteuid() {
		plan.Fail(checkOutOfReach(in.Protected))
	}
	if withholds {
		plan.Withheld = withhold(env, in.hostVariable, grants.spec, keys.Values())
	}

	plan.MissingDirs = slices.Concat(plan.Cwd.missing(), grants.missingDirs)
	plan.env, plan.api = env, api
	plan.GivenCwd, plan.Attachments, plan.Limits = plan.Cwd.Path, cfg.Attachments, cfg.Limits
	plan.BillingType, plan.Prices = cfg.BillingType, cfg.Prices
	if cfg.Sandbox != nil {
		plan.Network, plan.HasDeny = cmp.Or(cfg.Sandbox.Network, &config.DefaultNetwork).String(), len(cfg.Sandbox.Deny) > 0
	}
	plan.Job = spec.Job{
		Dir:         dir,
		Timeout:     cfg.Timeout,
		IdleTimeout: cfg.IdleTimeout,
		Grace:       cfg.Grace,
		Limits:      limits.run,
		StopSignal:  spec.SignalNamed(cfg.StopSignal),
		Broker:      keys,
		Command: spec.Command{
			Path: plan.Program.execPath, Args: plan.Program.args, Cwd: plan.Cwd.Real, Verbatim: plan.Program.verbatim,
			Terminal: cfg.TTY, User: user, Sandbox: grants.spec, OpenFiles: limits.openFiles, FileBytes: limits.fileBytes,
		},
	}
	if limits.run.MemoryBytes > 0 || limits.run.Processes > 0 {
		plan.Job.Command.CgroupParent = machine.Cgroup
	}
	return plan
}
