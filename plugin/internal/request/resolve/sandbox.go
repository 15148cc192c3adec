package resolve

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/policy"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/probe"
)

// systemTempName is the directory of the private one that a namespace sandbox has as /tmp.
const systemTempName = "system-tmp"

// sandboxInput is what the earlier steps have worked out.
type sandboxInput struct {
	wanted    config.Sandbox
	protected shared.Protected
	policy    policy.Policy
	machine   Machine
	apiURL    string
	inherited inheritance
	env       environment
	cwd       Cwd
	limits    job.Limits
	program   Program
	dir       rundir.Dir
}

// sandboxGrants is a resolved sandbox, with the environment and the private directory that it needs. The zero value is none.
type sandboxGrants struct {
	spec        *sandbox.Spec
	missingDirs []string
	env         environment
	dir         rundir.Dir
}

// resolveSandbox turns the config's sandbox into real paths and endpoints, and checks them against the policy.
func resolveSandbox(in sandboxInput) (_ sandboxGrants, findings fault.Findings) {
	if !job.CanConfine {
		findings.Fail(needsLinux("sandbox"))
		return sandboxGrants{}, findings
	}
	support := in.machine.Support()
	spec := &sandbox.Spec{Kernel: support.Kernel, SharedMemoryBytes: in.limits.MemoryBytes, Nameserver: in.machine.Nameserver}
	spec.Network, spec.Endpoints = resolveNetwork(in)
	if findings = checkEnforceable(*spec, support); findings.Failed() {
		return sandboxGrants{}, findings
	}
	// Any run under the policy may have planted a link in these.
	othersWrite := in.policy.Writable(in.inherited.home)
	write, missing, writeFindings := writablePaths(in, othersWrite)
	findings.Add(writeFindings)
	git, gitFindings := worktreeGrants(in, write)
	findings.Add(gitFindings)
	write = append(write, git.write...)
	read, links, readFindings := readablePaths(in, write, othersWrite)
	findings.Add(readFindings)
	findings.Fail(protectHost(write, in.machine.AdaptersDir))
	spec.Read, spec.Write, spec.Links = slices.Concat(read, git.read), slices.Concat(write, paths.Grants([]string{in.dir.Path}, nil)), links

	fences, fenceFindings := resolveFences(in, *spec, support, git.readOnly)
	findings.Add(fenceFindings)
	spec.Deny, spec.ReadOnly, spec.GuardedLinks = fences.deny, fences.readOnly, fences.links
	findings.Fail(checkReadable(in.program, *spec))

	env, dir := privateHome(in, *spec)
	if !spec.Namespaces && slices.ContainsFunc(spec.Endpoints, func(e endpoint.Endpoint) bool { return e.Port == dnsPort }) {
		// The command has no UDP to resolve names with.
		env.values["RES_OPTIONS"] = strings.TrimSpace(env.values["RES_OPTIONS"] + " use-vc")
	}
	if spec.Namespaces && !spec.CanRead("/tmp") {
		dir.Dirs, spec.Temp = append(dir.Dirs, systemTempName), filepath.Join(spec.Write[len(spec.Write)-1], systemTempName)
	}
	return sandboxGrants{spec: spec, missingDirs: append(missing, git.missing...), env: env, dir: dir}, findings
}

func checkEnforceable(spec sandbox.Spec, support probe.Support) (findings fault.Findings) {
	switch err := spec.Check(); {
	case support.Obstacle != "":
		findings.Fail(fault.New(shared.CodeSandboxUnavailable, "The sandbox cannot be enforced: %s.", support.Obstacle).Remedy("%s", support.Remedy))
	case spec.ABI > 0 && !spec.Namespaces && endpoint.NamesHosts(spec.Endpoints):
		findings.Fail(needsNamespaces("A host in sandbox.network", support))
	case err != nil:
		findings.Fail(fault.New(shared.CodeSandboxUnavailable, "The sandbox cannot be enforced: %v.", err).Remedy("Use a newer kernel, or ask for less."))
	case support.Blind && !spec.Namespaces:
		findings.Warn("kernel.yama.ptrace_scope is 2 or more and there are no user namespaces, so in this sandbox chmod, chown and touch fail, and with them git, tar and cp -p. Set it to 1.")
	case support.Blind:
		findings.Warn("kernel.yama.ptrace_scope is 3, so in this sandbox rename and link fail between two granted paths.")
	}
	return findings
}

func needsNamespaces(what string, support probe.Support) *fault.Fault {
	return fault.New(shared.CodeSandboxUnavailable, "%s needs user namespaces, which the host cannot use: %s.", what, support.NoNamespaces).
		Remedy("Allow them for the host, or ask for less.")
}

func checkReadable(program Program, spec sandbox.Spec) *fault.Fault {
	for _, file := range paths.Grants(program.files(), nil) {
		switch {
		case paths.Within(file, spec.Deny...):
			return fault.New(shared.CodeCommandNotExecutable, "Command %s is hidden by sandbox.deny.", file).Remedy("Hide less.")
		case !spec.CanRead(file):
			return fault.New(shared.CodeCommandNotExecutable, "Command %s is outside the sandbox.", file).Remedy("Add its installation to sandbox.read.")
		}
	}
	return nil
}
