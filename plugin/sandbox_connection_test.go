//go:build linux

package plugin

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// serve handles each connection to a new port on loopback.
func (k *kit) serve(handle func(conn *net.TCPConn)) (port int) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	k.must(err)
	k.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// connects runs Python with to, the address of a listed host.
func (k *kit) connects(port int, code string) run {
	k.serveNames()
	script := fmt.Sprintf("import errno, os, select, socket\nto = ('db.test', %d)\n%s", port, code)
	return k.run(
		object{"command": "python3", "args": "-S -", "stdin": script, "sandbox.network": fmt.Sprint("db.test:", port)})
}

func TestAListedHostThatIsDownRefuses(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		k.must(err)
		k.must(listener.Close())
		k.connects(listener.Addr().(*net.TCPAddr).Port, "socket.create_connection(to)").
			fails(shared.CodeExitNonzero, "ConnectionRefusedError", "could not be reached: db.test:")
	})
}

func TestAResetIsAReset(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		port := k.serve(func(conn *net.TCPConn) {
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.SetLinger(0)
		})
		k.connects(port, "s = socket.create_connection(to); s.send(b'rows'); s.shutdown(socket.SHUT_WR); s.recv(1)").
			fails(shared.CodeExitNonzero, "ConnectionResetError")
	})
}

func TestWhatWasSentArrivesAfterTheRun(t *testing.T) {
	k := inBestSandbox(t)
	hasEnded, received := make(chan struct{}), make(chan int64)
	port := k.serve(func(conn *net.TCPConn) {
		<-hasEnded
		n, _ := io.Copy(io.Discard, conn)
		received <- n
	})
	sent := k.connects(port, "s = socket.create_connection(to); s.setblocking(False); print(s.send(bytes(64 << 20)))").
		succeeds().
		out
	close(hasEnded)
	equal(t, "the bytes received", fmt.Sprintln(<-received), sent)
}

func TestASocketKeepsWhatWasDoneToItBeforeItConnected(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		port := k.serve(func(conn *net.TCPConn) { _, _ = conn.Write([]byte("hello")) })
		k.connects(port, `
s = socket.socket(); s.setblocking(False); s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1); s.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
poll = select.epoll(); poll.register(s, select.EPOLLIN)
old = s.dup() # It keeps the unconnected socket open, which must leave the set all the same.
assert s.connect_ex(to) in (0, errno.EINPROGRESS)
print([fd for fd, _ in poll.poll()] == [s.fileno()], s.recv(5), os.get_blocking(s.fileno()), os.get_inheritable(s.fileno()))
print(s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY), s.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))`).prints("True b'hello' False False\n1 1\n")
	})
}

func TestOpenConnectionsCostTheAdapterNothing(t *testing.T) {
	k := inBestSandbox(t)
	port := k.serve(func(conn *net.TCPConn) {
		_, _ = conn.Write([]byte("x"))
		<-t.Context().Done()
	})
	k.connects(port, "print(len([s for s in [socket.create_connection(to) for _ in range(600)] if s.recv(1)]))").
		prints("600\n")
}

func TestListedNamesResolveForAnyCaller(t *testing.T) {
	k := inBestSandbox(t)
	port := k.serve(func(*net.TCPConn) {})
	k.connects(port, "socket.create_connection(socket.getaddrinfo(*to, socket.AF_INET, socket.SOCK_STREAM, 0, socket.AI_ADDRCONFIG)[0][4])").
		succeeds()
}

func TestASandboxUsesTheMachinesProxyWithoutWideningItsList(t *testing.T) {
	k := inBestSandbox(t)
	k.serveNames()
	port := k.serve(func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		request, err := http.ReadRequest(in)
		if err == nil && request.Method == http.MethodConnect {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			_, err = http.ReadRequest(in)
		}
		if err == nil {
			fmt.Fprintln(conn, "HTTP/1.0 200 OK\r\n\r\n"+request.Method, request.RequestURI,
				request.Header.Get("Proxy-Authorization") != "")
		}
	})
	proxy := fmt.Sprint("http://user:made-up-password@127.0.0.1:", port)
	get := func(line string) run {
		req := k.request(
			shell(line, object{"inheritEnv": true, "sandbox.network": []any{"absent.test:80", "absent.test:443", port}}))
		req.HostEnv = []string{"PATH=" + os.Getenv("PATH"), "http_proxy=" + proxy, "HTTPS_PROXY=" + proxy}
		return k.send(req)
	}
	get(
		"echo $http_proxy$HTTPS_PROXY; curl -sS absent.test/a -H 'Host: other.test'",
	).prints("\nGET http://absent.test/a true\n")
	get("curl -sS absent.test:443").prints("CONNECT absent.test:443 true\n")
	get("curl -sS other.test").fails(shared.CodeExitNonzero, "refused other.test")
	get(fmt.Sprint("curl -sS other.test -x 127.0.0.1:", port)).fails(shared.CodeExitNonzero, "the machine's proxy")
}
