//go:build linux

package plugin

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// twoMachines makes this one 198.51.100.1, and another 198.51.100.2 that tells callers their address, or whether it can
// connect to a port of theirs. /etc becomes a copy that anyone may change.
const twoMachines = `mount -t proc proc /proc; mount -t tmpfs none /run
	mkdir -m 777 /run/upper /run/work; mount -t overlay none -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work /etc
	ip netns add far; ip link set lo up; ip link add near type veth peer name far netns far
	ip addr add 198.51.100.1/24 dev near; ip link set near up; ip -n far addr add 198.51.100.2/24 dev far; ip -n far link set far up
	ip netns exec far python3 -c 'import os, socket
server = socket.create_server(("", 70))
if os.fork(): os._exit(0)
while True:
    conn, (caller, _) = server.accept(); port = conn.recv(99).strip()
    conn.send((caller if not port else "refused" if socket.socket().connect_ex((caller, int(port))) else "open").encode()); conn.close()' > /dev/null 2>&1`

func TestAnotherMachineFromTheSandbox(t *testing.T) {
	if _, err := exec.LookPath("ip"); err != nil {
		t.Skip("needs iproute2")
	}
	if !underUnshare(t, "-mnpf", twoMachines) {
		return
	}
	t.Run("basic", func(t *testing.T) { newBox(t, 2, false).meetsAnotherMachine() })
	t.Run("namespaces", func(t *testing.T) { inNamespaces(t).meetsAnotherMachine() })
}

func (k *kit) meetsAnotherMachine() {
	t := k.T
	const far = "curl -sS gopher://198.51.100.2"
	k.sh(far, sandboxed).prints("198.51.100.1")
	k.sh(far, object{"sandbox.network": "198.51.100.2:70"}).prints("198.51.100.1")
	k.sh(far, object{"sandbox.network": "198.51.100.2:71"}).fails(shared.CodeExitNonzero, "refused 198.51.100.2:70")
	k.sh(far, object{"sandbox.network": "none"}).fails(shared.CodeExitNonzero)
	k.sh(far+":71", sandboxed).fails(shared.CodeExitNonzero, "code 7")

	port := k.greet("198.51.100.1:0")
	near := fmt.Sprint("198.51.100.1:", port)
	k.sh("curl -sS "+near, sandboxed).fails(shared.CodeExitNonzero, "refused "+near)
	k.sh("curl -sS "+near, object{"sandbox.network": []string{"*", near}}).prints("hello\n")

	if !k.kernel().Namespaces {
		// The command finds this name without asking the resolver.
		k.must(os.WriteFile("/etc/hosts.new", []byte("127.0.0.1 localhost\n198.51.100.2 Far # of --add-host\n"), 0o644))
		k.must(os.Rename("/etc/hosts.new", "/etc/hosts"))
		k.sh("curl -sS gopher://far", object{"sandbox.network": "far:70"}).prints("198.51.100.1")
		k.sh("curl -sS gopher://far", object{"sandbox.network": "far:71"}).fails(shared.CodeExitNonzero, "refused far:70")
	}

	// A server of the run's own is for the run alone, whatever address it asks for.
	const serves = `import os, socket
six = socket.create_server(("", 7001), family=socket.AF_INET6, dualstack_ipv6=True)
four, unbound = socket.create_server(("", 7002)), socket.socket()
unbound.listen()
for port in 7001, 7002: socket.create_connection(("127.0.0.1", port))
os.write(1, b"7001 7002 %d\n" % unbound.getsockname()[1])
open("go").read()`
	for network, want := range map[string]string{"*": "refused refused refused ", "all": "open open open "} {
		var got string
		k.sh("mkfifo go").succeeds()
		config := object{"command": "python3", "args": "-S -", "stdin": serves, "sandbox.network": network}
		k.execute(t.Context(), k.request(config), func(ports string) {
			for port := range strings.FieldsSeq(ports) {
				got += k.sh(far+"/0"+port).out + " "
			}
			k.must(os.WriteFile(k.work+"/go", nil, 0))
		}).succeeds()
		k.must(os.Remove(k.work + "/go"))
		equal(t, "what the other machine finds with "+network, got, want)
	}

	// A DHCP client replaces the file, which takes the sandbox's own off it.
	k.serveNames()
	named := fmt.Sprint("db.test:", k.greet("127.0.0.1:0"))
	k.execute(t.Context(), k.request(shell("mkfifo go; echo ready; cat go; curl -sS -o page "+named, object{"sandbox.network": named})), func(string) {
		k.must(os.WriteFile("/etc/resolv.new", []byte("nameserver 198.51.100.2\n"), 0o644))
		k.must(os.Rename("/etc/resolv.new", "/etc/resolv.conf"))
		k.must(os.WriteFile(k.work+"/go", nil, 0))
	}).
		succeeds()
	equal(t, "the page", k.read(k.work+"/page"), "hello\n")
}
