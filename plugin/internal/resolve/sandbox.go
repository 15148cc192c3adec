package resolve

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// systemTempName is the directory of the private one that a namespace sandbox has as /tmp.
const systemTempName = "system-tmp"

// sandboxInput is what the earlier steps have worked out.
type sandboxInput struct {
	wanted    config.Sandbox
	protected shared.Protected
	policy    config.Policy
	machine   Machine
	api       api
	hasKeys   bool
	// host returns a variable of the host's.
	host      func(name string) string
	inherited inheritance
	env       environment
	cwd       Cwd
	limits    spec.Limits
	program   Program
	dir       spec.Dir
}

// sandboxGrants is a resolved sandbox, with the environment and the private directory that it needs. The zero value is
// none.
type sandboxGrants struct {
	spec                      *spec.Sandbox
	missingDirs, placeholders []string
	home                      home
}

// resolveSandbox turns the config's sandbox into real paths and endpoints, and checks them against the policy.
func resolveSandbox(in sandboxInput) (_ sandboxGrants, findings fault.Findings) {
	if !spec.CanConfine {
		findings.Fail(needsLinux("sandbox"))
		return sandboxGrants{}, findings
	}
	support := in.machine.Support()
	sandbox := &spec.Sandbox{Kernel: support.Kernel, SharedMemoryBytes: in.limits.MemoryBytes}
	sandbox.Network, sandbox.Relay = resolveNetwork(in)
	if sandbox.Namespaces && sandbox.Network == spec.NetworkListed && !sandbox.CanGetFD && !support.CannotTrace {
		sandbox.Namespaces, support.NoNamespaces = false, "a list in sandbox.network needs pidfd_getfd in them, which a system call filter forbids"
		support.NamespacesRemedy = "Under systemd, add pidfd_getfd to SystemCallFilter."
	}
	if in.hasKeys && sandbox.Network == spec.NetworkAll {
		findings.Fail(
			fault.New(shared.CodeSandboxUnavailable, `sandbox.secrets cannot be enforced with a sandbox.network of "all", whose connections pass no gateway.`).
				Remedy(`Use a list, such as ["*", "localhost:5432"].`),
		)
		return sandboxGrants{}, findings
	}
	findings = checkEnforceable(*sandbox, support)
	if findings.Failed() {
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
	sandbox.Own = append(paths.Grants([]string{in.dir.Path}, nil), in.dir.Path)[0]
	sandbox.Runs = filepath.Dir(sandbox.Own)
	sandbox.Read, sandbox.Write, sandbox.Links = slices.Concat(read, git.read),
		slices.Concat(write, []string{sandbox.Own}), links
	if !sandbox.Namespaces && paths.Within(sandbox.Runs, write...) {
		findings.Fail(
			needsNamespaces(fmt.Sprintf("Granting the directory above %s, where other runs have their files,", sandbox.Runs),
				support),
		)
	}

	fences, fenceFindings := resolveFences(in, *sandbox, support, git.readOnly)
	findings.Add(fenceFindings)
	sandbox.Deny, sandbox.ReadOnly, sandbox.GuardedLinks = fences.deny, fences.readOnly, fences.links
	findings.Fail(checkReadable(in.program, *sandbox))

	home := resolveHome(in, sandbox)
	if sandbox.Network == spec.NetworkListed {
		withoutProxy(home.env, in.host)
	}
	if sandbox.Namespaces && !sandbox.CanRead("/tmp") {
		home.dir.Dirs = append(home.dir.Dirs, systemTempName)
		sandbox.Views = slices.Insert(sandbox.Views, 0,
			spec.View{Path: "/tmp", Source: filepath.Join(sandbox.Own, systemTempName)})
	}
	return sandboxGrants{
		spec:         sandbox,
		missingDirs:  append(missing, git.missing...),
		placeholders: fences.placeholders,
		home:         home,
	}, findings
}

func checkEnforceable(sandbox spec.Sandbox, support spec.Support) (findings fault.Findings) {
	switch err := sandbox.Check(); {
	case support.Obstacle != "":
		findings.Fail(fault.New(shared.CodeSandboxUnavailable, "The sandbox cannot be enforced: %s.", support.Obstacle).
			Remedy("%s", support.Remedy))
	case err != nil:
		findings.Fail(fault.New(shared.CodeSandboxUnavailable, "The sandbox cannot be enforced: %v.", err).
			Remedy("Use a newer kernel, or ask for less."))
	case sandbox.Network == spec.NetworkListed && support.CannotTrace:
		findings.Fail(fault.New(shared.CodeSandboxUnavailable,
			"A list in sandbox.network, the default too, cannot be enforced with this kernel.yama.ptrace_scope.").
			Remedy(`Set that to 1, or set sandbox.network to "none" or "all".`))
	case support.CannotTrace && !sandbox.Namespaces:
		findings.Warn(
			"kernel.yama.ptrace_scope is 2 or more and there are no user namespaces, so in this sandbox chmod, chown and touch fail, and with them git, tar and cp -p. Set it to 1.",
		)
	case support.CannotTrace:
		findings.Warn("kernel.yama.ptrace_scope is 3, so in this sandbox rename and link fail between two granted paths.")
	}
	return findings
}

func needsNamespaces(what string, support spec.Support) *fault.Fault {
	return fault.New(shared.CodeSandboxUnavailable, "%s needs user namespaces, which the host cannot use: %s.", what, support.NoNamespaces).
		Remedy("%s", strings.TrimSpace("Ask for less, or allow them. "+support.NamespacesRemedy))
}

func checkReadable(program Program, sandbox spec.Sandbox) *fault.Fault {
	for _, file := range paths.Grants(program.files(), nil) {
		switch {
		case paths.Within(file, sandbox.Deny...):
			return fault.New(shared.CodeCommandNotExecutable, "Command %s is hidden by sandbox.deny.", file).Remedy("Hide less.")
		case !sandbox.CanRead(file):
			return fault.New(shared.CodeCommandNotExecutable, "Command %s is outside the sandbox.", file).
				Remedy("Add its installation to sandbox.read.")
		}
	}
	return nil
}
