package resolve

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/policy"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const dnsPort = 53

// sandboxInput is what the earlier steps have worked out.
type sandboxInput struct {
	wanted    config.Sandbox
	policy    policy.Policy
	machine   Machine
	apiURL    string
	inherited inheritance
	env       environment
	cwd       string
	program   Program
	dir       rundir.Dir
}

// sandboxGrants is a resolved sandbox. The zero value is none.
type sandboxGrants struct {
	spec        *sandbox.Spec
	missingDirs []string
	// dnsOverTCP is true when the command has no UDP to resolve names with.
	dnsOverTCP bool
}

// resolveSandbox turns the config's sandbox into real paths and ports, and checks them against the policy.
func resolveSandbox(in sandboxInput) (_ sandboxGrants, findings fault.Findings) {
	wanted := *cmp.Or(in.wanted.Network, &config.Network{All: true})
	network, ports := resolveNetwork(wanted, in.apiURL)
	spec := &sandbox.Spec{ABI: in.machine.LandlockABI, Network: network, Ports: ports}
	if findings.Fail(checkEnforceable(spec)) {
		return sandboxGrants{}, findings
	}
	// Any run under the policy may have planted a link in these.
	othersWrite := in.policy.Writable(in.inherited.home)
	write, missing, writeFindings := writablePaths(in, othersWrite)
	read, readFindings := readablePaths(in, write, othersWrite)
	findings.Add(writeFindings)
	findings.Add(readFindings)
	findings.Fail(protectHost(write, in.machine.AdaptersDir))
	findings.Fail(checkReadable(in.program, slices.Concat(read, write)))
	spec.Read, spec.Write = read, slices.Concat(write, paths.Grants([]string{in.dir.Path}, nil))
	return sandboxGrants{spec: spec, missingDirs: missing, dnsOverTCP: len(wanted.Ports) > 0}, findings
}

func checkEnforceable(spec *sandbox.Spec) *fault.Fault {
	if !job.CanConfine {
		return needsLinux("sandbox")
	}
	if err := spec.Check(); err != nil {
		return fault.New(shared.CodeSandboxUnavailable, "The sandbox cannot be enforced: %v.", err).Remedy("Use a newer kernel, or ask for less.")
	}
	if sandbox.IsIntercepted() {
		return fault.New(shared.CodeSandboxUnavailable,
			"The sandbox cannot be enforced: a container or another sandbox already intercepts the host's system calls, and Linux lets only one do so.").
			Remedy("Run the host outside it, or remove sandbox.")
	}
	return nil
}

func resolveNetwork(wanted config.Network, apiURL string) (sandbox.Network, []uint16) {
	switch {
	case wanted.All:
		return sandbox.NetworkAll, nil
	case wanted.Ports == nil:
		return sandbox.NetworkNone, nil
	}
	ports := slices.Clone(wanted.Ports)
	if len(ports) > 0 {
		ports = append(ports, dnsPort)
	}
	if api, err := url.Parse(apiURL); err == nil {
		port := cmp.Or(api.Port(), map[string]string{"http": "80", "https": "443"}[api.Scheme])
		if number, err := strconv.ParseUint(port, 10, 16); err == nil {
			ports = append(ports, uint16(number))
		}
	}
	slices.Sort(ports)
	return sandbox.NetworkPorts, slices.Compact(ports)
}

func checkReadable(program Program, readable []string) *fault.Fault {
	for _, file := range paths.Grants(program.files(), nil) {
		if !paths.Within(file, readable...) {
			return fault.New(shared.CodeCommandNotExecutable, "Command %s is outside the sandbox.", file).Remedy("Add its installation to sandbox.read.")
		}
	}
	return nil
}

// sandboxEnvironment gives the command a resolver and a home that work in the sandbox. Programs such as git give up on
// a home that they cannot read.
func sandboxEnvironment(env environment, grants sandboxGrants, temp string) environment {
	env = env.clone()
	if grants.dnsOverTCP {
		env.values["RES_OPTIONS"] = strings.TrimSpace(env.values["RES_OPTIONS"] + " use-vc")
	}
	home := paths.Grants([]string{env.values["HOME"]}, nil)
	if env.own["HOME"] || len(home) == 1 && paths.Within(home[0], slices.Concat(grants.spec.Read, grants.spec.Write)...) {
		return env
	}
	env.set("HOME", temp)
	maps.DeleteFunc(env.values, func(name, _ string) bool { return strings.HasPrefix(name, "XDG_") && !env.own[name] })
	return env
}
