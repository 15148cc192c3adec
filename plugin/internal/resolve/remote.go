package resolve

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// RemoteRequest is a request as it goes to a target, where it is resolved again. Of a Plan it has the config, the
// policy, the pass and the findings.
type RemoteRequest struct {
	Plan
	// Request has stand-ins for the run's tokens, and nothing of the host's variables or paths.
	Request shared.Request
	// Gateway is the origin that the request has in Paperclip's place, or empty.
	Gateway    string
	AgentFiles *spec.AgentFiles
	// FilesFrom has no link in it. Nothing in Hidden may be sent.
	FilesFrom string
	Hidden    []string
}

// TargetOf returns the name of a request's target, or nothing for this machine. Without one in the config, Paperclip's
// environment names it, if that is remote.
func TargetOf(in Input) (name string, isEnvironment bool) {
	if in.unusable {
		return "", false
	}
	name = in.Config.Target
	if name == config.Local {
		return "", false
	} else if name != "" {
		return name, false
	}
	if !slices.Contains(in.Requires, shared.CapabilityTarget) { // Only then is the context worth a search.
		return "", false
	}
	environment := gjson.GetBytes(in.Context, "paperclipEnvironment")
	if driver := environment.Get("driver").Str; driver == "" || driver == config.Local {
		return "", false
	}
	return environment.Get("name").Str, true
}

// ForTarget applies what the policy says of this machine.
func ForTarget(in Input, machine Machine, target string) RemoteRequest {
	d := RemoteRequest{Plan: Plan{Config: in.Config}}
	d.Faults = slices.Clone(in.Faults)
	var problem *fault.Fault
	if d.Policy, problem = config.LoadPolicy(machine.AdaptersDir); d.Fail(problem) ||
		d.Fail(d.Policy.CheckTarget(target)) {
		return d
	}
	if d.Config, problem = d.Policy.Tighten(in.Config); d.Fail(problem) {
		return d
	}
	docs, problem := readContext(in)
	if d.Fail(problem) {
		return d
	}
	d.Home, _ = os.UserHomeDir() // Without one, "~/" is a name like another.
	base, _ := filepath.Abs(in.BaseDir)
	d.Cwd = Cwd{Path: base, Real: base}
	d.Hidden = d.privatePaths(in, machine)
	d.Fail(d.placeFiles())
	d.warnOfUncopiedFiles()

	env := environment{values: maps.Clone(in.RunEnv), own: map[string]bool{}}
	d.api, env = resolveAPI(in, docs.members, d.Config.APIAccess, machine, env)
	d.Pass, d.Request = d.api.pass, in.Request
	req, pairs := &d.Request, []string{}
	req.MCPServers = slices.Clone(req.MCPServers)
	for i, server := range req.MCPServers {
		req.MCPServers[i] = d.api.behindGateway(server, in)
	}
	req.Secrets = slices.DeleteFunc(slices.Clone(req.Secrets),
		func(secret string) bool { return in.standIns()[secret] != "" })
	for token, standIn := range in.standIns() {
		req.Secrets = append(req.Secrets, standIn)
		if len(token) > len(standIn)/2 {
			pairs = append(pairs, token, standIn)
		} else { // It could be ordinary text, so it stays in the config, and must be masked there.
			req.Secrets = append(req.Secrets, token)
		}
	}
	req.AuthToken, req.RunEnv, req.APIURL = in.standIns()[in.AuthToken], env.values, ""
	req.Config = []byte(strings.NewReplacer(pairs...).Replace(configForTarget(in)))
	req.Context, req.Session = in.Masker.JSON(docs.context), docs.session
	var findings fault.Findings
	req.Params, findings = readParams(in.Params)
	d.Add(findings)
	req.HostEnv, req.BaseDir, req.Protected, req.Offered, req.Requires = nil, "", shared.Protected{}, nil, nil
	req.BaseConfig = nil
	if d.api.gateway != 0 {
		d.Gateway = d.api.gatewayOrigin()
	}
	d.AgentFiles = pack(&d.Plan, in, d.Hidden)
	return d
}

func (d *RemoteRequest) placeFiles() *fault.Fault {
	if len(d.Config.Files) == 0 {
		return nil
	}
	from, err := paths.Real(d.Absolute(d.Config.FilesFrom))
	d.FilesFrom = from
	switch {
	case err != nil:
		return fault.New(shared.CodeInvalidConfig, "Invalid config: filesFrom is %q, but %v.", d.Config.FilesFrom,
			fault.Cause(err))
	case d.Policy.CheckCwd(from) != nil:
		return d.Policy.Deny("does not have %s, where files start, in allowCwd", from)
	case d.Policy.User != "" && !d.Policy.ListsDirectories():
		return d.Policy.Deny("has a user and no allowCwd, so files could take what that user may not read")
	default:
		return nil
	}
}

// warnOfUncopiedFiles is for a config that names a file here, and starts in an empty directory there.
func (d *RemoteRequest) warnOfUncopiedFiles() {
	const mostWords = 64
	if len(d.Config.Files) > 0 || d.Config.Cwd != "" {
		return
	}
	words := append(strings.Fields(d.Config.Command), d.Config.Args[:min(len(d.Config.Args), mostWords)]...)
	for _, word := range words[:min(len(words), mostWords)] {
		if filepath.IsLocal(word) && isRegular(filepath.Join(d.Cwd.Path, word)) {
			d.Warn(`%s is a file here, but the run starts in an empty directory on the target. Add it to "files".`, word)
			return
		}
	}
}

// withoutOriginPaths takes the paths of the machine that a request came from out of its variables.
func (e runEnv) withoutOriginPaths(cwd Cwd) {
	for _, variables := range []map[string]string{e.optional, e.required} {
		if variables["PAPERCLIP_WORKSPACE_CWD"] != "" {
			variables["PAPERCLIP_WORKSPACE_CWD"] = cwd.Path
		}
		delete(variables, "PAPERCLIP_WORKSPACE_WORKTREE_PATH")
		delete(variables, "AGENT_HOME")
		for _, name := range []string{"PAPERCLIP_WORKSPACES_JSON", "PAPERCLIP_RUNTIME_SERVICES_JSON", "PAPERCLIP_RUNTIME_SERVICE_INTENTS_JSON"} {
			var list []map[string]json.RawMessage
			if json.Unmarshal([]byte(variables[name]), &list) != nil {
				continue
			}
			for _, item := range list {
				delete(item, "cwd")
			}
			text, _ := json.Marshal(list) // It holds only JSON values.
			variables[name] = string(text)
		}
	}
}

// configForTarget leaves out what is about this machine: where the run goes, its instructions' and skills' paths, and
// the variables that Paperclip has added from its own.
func configForTarget(in Input) string {
	env := maps.Clone(withoutLauncher(in.Config.Env))
	scratch := env["PAPERCLIP_RUN_SCRATCH_DIR"]
	maps.DeleteFunc(env, func(name, value string) bool {
		isCopy := (agentconfig.IsGitVariable(name) || name == "PATH") && value == in.hostVariable(name) ||
			name == "GH_CONFIG_DIR" &&
				value == filepath.Join(
					cmp.Or(in.hostVariable("XDG_CONFIG_HOME"), filepath.Join(in.hostVariable("HOME"), ".config")), "gh")
		isServers := slices.ContainsFunc([]string{"PAPERCLIP_GITHUB_", "PAPERCLIP_GIT_METADATA_", "PAPERCLIP_RUNNER_"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		return isCopy || isServers || isPaperclipCredential(name) || scratch != "" && value == scratch ||
			name == "PAPERCLIP_API_KEY"
	})
	variables, _ := json.Marshal(env) // It holds only text.
	members := []string{`"env":` + string(variables)}
	for name, value := range gjson.ParseBytes(in.Request.Config).ForEach {
		if !agentconfig.IsPaperclipKey(name.Str) &&
			!slices.Contains([]string{"env", "target", "files", "filesfrom"}, agentconfig.Fold(name.Str)) {
			members = append(members, name.Raw+":"+value.Raw)
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

func (in Input) policy(adaptersDir string) (config.Policy, *fault.Fault) {
	if in.Remote == nil {
		return config.LoadPolicy(adaptersDir)
	}
	return config.RemotePolicy(in.Remote.PolicyAt, in.Remote.Policy, in.BaseDir)
}

func unpack(e *spec.AgentFiles, plan *Plan) {
	dir := &plan.Job.Dir
	dir.Dirs, dir.Files = append(dir.Dirs, e.Dirs...), append(dir.Files, e.Files...)
	for name, path := range e.Variables {
		plan.env.set(name, filepath.Join(dir.Path, path))
	}
}

// UserOf returns whom a request that has arrived will run as.
func UserOf(in Input) (*process.User, *fault.Fault) {
	pol, problem := in.policy("")
	if problem != nil {
		return nil, problem
	}
	cfg, problem := pol.Tighten(in.Config)
	if problem != nil {
		return nil, problem
	}
	return resolveUser(cfg.User)
}

// CwdOf returns its working directory, if the policy allows that. Its files must be there before the rest is resolved.
func CwdOf(in Input, user *process.User) (path string, problem *fault.Fault) {
	pol, _ := in.policy("") // UserOf has said what is wrong.
	var cwd Cwd
	// Resolve says if this fails.
	_ = user.Do(func() { cwd, problem = resolveCwd(in.Config, pol, in.BaseDir, inherit(in.inherited, nil, user).home) })
	return cwd.Real, problem
}
