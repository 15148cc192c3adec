//go:build linux

package plugin

import (
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	sandboxed = object{"sandbox": true}
	machine   sandbox.Probe
)

func needsLandlock(t *testing.T) {
	t.Helper()
	needsSubreaper(t)
	if machine.Get().ABI == 0 {
		t.Skip("this kernel has no Landlock")
	}
}

type fixedSupport spec.Support

func (s fixedSupport) Get() spec.Support { return spec.Support(s) }
func (fixedSupport) Forget()             {}

// newBox returns a kit whose adapter sees this machine with an older Landlock, or without namespaces.
func newBox(t *testing.T, abi int, namespaces bool) *kit {
	t.Helper()
	needsLandlock(t)
	support := machine.Get()
	if namespaces && !support.Namespaces {
		t.Skip("this machine has no user namespaces: " + support.NoNamespaces)
	}
	k := newKit(t)
	support.ABI, support.Namespaces = min(abi, support.ABI), namespaces
	if !namespaces {
		support.NoNamespaces = "the test has none"
	}
	k.adapter.support = fixedSupport(support)
	return k
}

const newestABI = math.MaxInt

func inNamespaces(t *testing.T) *kit { return newBox(t, newestABI, true) }

func (k *kit) kernel() spec.Kernel { return k.adapter.support.Get().Kernel }

// onEachKernel runs a test of the basic sandbox with every Landlock ABI at which it works differently, from oldest up
// to this kernel's.
func onEachKernel(t *testing.T, oldest int, test func(k *kit)) {
	t.Helper()
	onKernels(t, false, slices.DeleteFunc([]int{1, 2, 4, 6, 9}, func(abi int) bool { return abi < oldest }), test)
}

// inEachNamespace is onEachKernel for the namespace sandbox.
func inEachNamespace(t *testing.T, test func(k *kit)) {
	t.Helper()
	onKernels(t, true, []int{2, 9}, test)
}

func inBothSandboxes(t *testing.T, oldest int, test func(k *kit)) {
	t.Helper()
	onEachKernel(t, oldest, test)
	inEachNamespace(t, test)
}

// inBestSandbox is the one that this machine gives.
func inBestSandbox(t *testing.T) *kit { return newBox(t, newestABI, machine.Get().Namespaces) }

// inEitherSandbox is for what no Landlock version bears on.
func inEitherSandbox(t *testing.T, test func(k *kit)) {
	t.Helper()
	t.Run("basic", func(t *testing.T) { test(newBox(t, newestABI, false)) })
	t.Run("namespaces", func(t *testing.T) { test(inNamespaces(t)) })
}

// onKernels takes only the oldest and the newest with -short.
func onKernels(t *testing.T, namespaces bool, abis []int, test func(k *kit)) {
	t.Helper()
	needsLandlock(t)
	abis = slices.DeleteFunc(abis, func(abi int) bool { return abi > machine.Get().ABI })
	if testing.Short() && len(abis) > 2 {
		abis = []int{abis[0], abis[len(abis)-1]}
	}
	for _, abi := range abis {
		t.Run(fmt.Sprint(spec.Kernel{Namespaces: namespaces}.Name(), "-ABI", abi),
			func(t *testing.T) { test(newBox(t, abi, namespaces)) })
	}
}

// withHome makes the directory above work the host's home.
func (k *kit) withHome(config any) shared.Request {
	req := k.request(config)
	req.HostEnv = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + k.dir}
	return req
}

// guard is a Python statement, and whether the sandbox lets it through.
type guard struct {
	statement string
	allowed   bool
}

// tries shows that the sandbox denies exactly the statements that it should, and that all work without a sandbox.
func (k *kit) tries(confinement any, adjust func(*shared.Request), guards ...guard) {
	k.Helper()
	script := "import ctypes, fcntl, os, resource, signal, socket, subprocess\n"
	var want, wantFree string
	for i, g := range guards {
		script += fmt.Sprintf("try:\n  %s\n  print(%d, %q, True)\nexcept OSError:\n  print(%[2]d, %[3]q, False)\n",
			g.statement, i, g.statement)
		want += fmt.Sprintln(i, g.statement, map[bool]string{true: "True", false: "False"}[g.allowed])
		wantFree += fmt.Sprintln(i, g.statement, "True")
	}
	for _, attempt := range []struct {
		sandbox any
		want    string
	}{{confinement, want}, {false, wantFree}} {
		req := k.request(object{"command": "python3", "args": "-S -", "stdin": script, "sandbox": attempt.sandbox})
		if adjust != nil {
			adjust(&req)
		}
		got := strings.Split(k.send(req).succeeds().out, "\n")
		for i, line := range strings.Split(attempt.want, "\n") {
			equal(k.T, fmt.Sprint("with sandbox ", attempt.sandbox, ", the outcome"), got[min(i, len(got)-1)], line)
		}
	}
}

// listen returns the Python spelling of a new listener's address.
func (k *kit) listen(network, address string) (python string, port int) {
	listener, err := net.Listen(network, address)
	k.must(err)
	k.Cleanup(func() { _ = listener.Close() })
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
		return fmt.Sprintf(`("127.0.0.1", %d)`, tcp.Port), tcp.Port
	}
	return fmt.Sprintf("%q", strings.Replace(address, "@", "\x00", 1)), 0
}
