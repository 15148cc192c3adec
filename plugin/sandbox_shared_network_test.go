//go:build linux

package plugin

import (
	"fmt"
	"maps"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// These tests are about the basic sandbox, which shares the machine's network.

// python runs code that can use the modules it needs.
func (k *kit) python(code string, more ...object) run {
	config := object{"command": "python3", "args": "-S -", "sandbox": true,
		"stdin": "import ctypes, errno, os, socket, struct, threading\n" + code}
	for _, keys := range more {
		delete(config, "sandbox")
		maps.Copy(config, keys)
	}
	return k.run(config)
}

func TestSandboxedServers(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		k.python(`
def reaches(host, port):
    try: socket.create_connection((host, port)).close(); return True
    except ConnectionRefusedError: return False
probe = socket.socket(); probe.bind(("", 0)); port = probe.getsockname()[1]; probe.close()
server = socket.socket(); server.bind(("", port)); server.listen(); server.listen(9)
print(reaches("localhost", port), reaches("127.0.0.2", port), reaches("0.0.0.0", port))
client = socket.socket()
server.close()
print(reaches("localhost", port), client.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED)
server = socket.create_server(("127.0.0.1", 0)); client.connect(server.getsockname()); accepted, _ = server.accept()
client.close(); print(accepted.recv(1))
name = f"\0own{os.urandom(4).hex()}"
local = socket.socket(socket.AF_UNIX); local.bind(name); local.listen()
caller = socket.socket(socket.AF_UNIX); caller.connect(name)
print(struct.unpack("3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] == os.getuid())`).
			prints("True True True\nFalse True\nb''\nTrue\n")
	})
}

func TestSandboxedServersOpenNoOtherProgramsPort(t *testing.T) {
	onEachKernel(t, 1, func(k *kit) {
		shares := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		}}
		service, err := shares.Listen(k.Context(), "tcp", "127.0.0.1:0")
		k.must(err)
		defer service.Close()
		port := service.Addr().(*net.TCPAddr).Port
		k.tries(true, nil,
			guard{fmt.Sprintf(`socket.create_server(("127.0.0.1", %d), reuse_port=True).close()`, port), false}, guard{
				fmt.Sprintf(`s = socket.create_server(("127.0.0.2", %d)); socket.create_connection(("127.0.0.1", %[1]d))`, port),
				false,
			}, guard{`socket.socket().setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b"\1\1\1\1")`, false})

		// Another program takes the port of a server that has ended.
		k.sh("mkfifo go").succeeds()
		const ended = `import os, socket
server = socket.create_server(("127.0.0.1", 0)); address = server.getsockname(); server.close()
os.write(1, b"%d\n" % address[1]); open("go").read(); socket.create_connection(address)`
		k.execute(k.Context(), k.request(object{"command": "python3", "args": "-S -", "stdin": ended, "sandbox": true}), func(port string) {
			k.listen("tcp", "127.0.0.1:"+strings.TrimSpace(port))
			k.must(os.WriteFile(k.work+"/go", nil, 0))
		}).
			fails(shared.CodeExitNonzero, "The sandbox refused 127.0.0.1:")

		// Paperclip restarts.
		k.must(service.Close())
		k.tries(true, func(req *shared.Request) { req.APIURL = fmt.Sprint("http://127.0.0.1:", port) },
			guard{fmt.Sprintf(`socket.create_server(("127.0.0.3", %d))`, port), false})
	})
}

// One thread changes the address in memory, and the socket behind the descriptor, while another connects.
func TestSandboxJudgesWhatItConnects(t *testing.T) {
	onEachKernel(t, 1, func(k *kit) {
		var leaks atomic.Int32
		listed, other := k.serve(func(*net.TCPConn) {}), k.serve(func(*net.TCPConn) { leaks.Add(1) })
		k.python(fmt.Sprintf(`
libc = ctypes.CDLL(None)
forms = [struct.pack("H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1) for port in (%d, %d)]
forms.append(struct.pack("H14s", socket.AF_UNIX, b"absent"))
address, connected = ctypes.create_string_buffer(forms[0], 16), 0
pair, number = socket.socketpair()[0], os.dup(0)
tcp = socket.socket()
def swap():
    while True:
        for form in forms:
            ctypes.memmove(address, form, 16); libc.dup2(pair.fileno(), number); libc.dup2(tcp.fileno(), number)
threading.Thread(target=swap, daemon=True).start()
while connected < 100:
    tcp = socket.socket()
    connected += libc.connect(number, address, 16) == 0
print("raced")`, listed, other), object{"sandbox.network": fmt.Sprint("127.0.0.1:", listed)}).prints("raced\n")
		equal(k.T, "the connections that got through", leaks.Load(), int32(0))
	})
}

func TestSandboxSendsNoDatagram(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		server, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		k.must(err)
		defer server.Close()
		sends := fmt.Sprintf(`to = ("127.0.0.1", %d)
s = socket.socket(type=socket.SOCK_DGRAM); s.sendto(text, to); s.sendmsg([text], [], 0, to)
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendmsg([text], [], 0, ("::ffff:" + to[0], to[1]))`, server.LocalAddr().(*net.UDPAddr).Port)
		k.python("text = b'confined'\n" + sends).succeeds()
		k.python("text = b'free'\n"+sends, object{"sandbox": false}).succeeds()
		first := make([]byte, 4)
		_, err = server.Read(first)
		k.must(err)
		equal(k.T, "the first datagram", string(first), "free")
	})
}

// Clients such as musl's and dnspython take an answer only from the server that they asked.
func TestSandboxedQueriesAreAnsweredByTheServerThatWasAsked(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		k.serveNames()
		k.python(`import select
query, server = b"\0\1\1\0\0\1" + bytes(6) + b"\2db\4test\0\0\1\0\1", ("127.0.0.53", 53)
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", 0))
s.sendto(query, server); select.select([s], [], []); answer, source = s.recvfrom(512); print(source, list(answer[-4:]))
s.sendto(query, server); select.select([s], [], []); print(s.recvmsg(512) == (answer, [], 0, server))
stream = socket.create_connection(("127.0.0.1", 53)); stream.send(struct.pack("!H", len(query)) + query)
print(stream.recv(len(answer) + 2, socket.MSG_WAITALL)[2:] == answer)`, object{"sandbox.network": "db.test:1"}).
			prints("('127.0.0.53', 53) [127, 128, 0, 1]\nTrue\nTrue\n")
	})
}

func TestSandboxLetsGoOfClosedSocketsAndWatches(t *testing.T) {
	newBox(t, newestABI, false).python(`libc = ctypes.CDLL(None)
for _ in range(5000): socket.socket().close()
for _ in range(300): watcher = libc.inotify_init(); assert libc.inotify_add_watch(watcher, b".", 256) > 0; os.close(watcher)`).succeeds()
}

func TestSandboxInheritsNoSocket(t *testing.T) {
	leaked, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(leaked)
	high, err := unix.FcntlInt(uintptr(leaked), unix.F_DUPFD, 200)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(high)
	inEitherSandbox(t, func(k *kit) {
		k.python(fmt.Sprintf("os.fstat(%d)", high)).fails(shared.CodeExitNonzero, "Bad file descriptor")
	})
}

func TestSandboxAdvisesTMPDIRWhereThereIsNoTmp(t *testing.T) {
	newBox(t, newestABI, false).sh("touch /tmp/report.csv", sandboxed).fails(shared.CodeExitNonzero, "use $TMPDIR")
}
