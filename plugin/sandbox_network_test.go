//go:build linux

package plugin

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSandboxNetwork(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		listed, listedPort := k.listen("tcp", "127.0.0.1:0")
		_, apiPort := k.listen("tcp", "127.0.0.1:0")
		other, _ := k.listen("tcp", "127.0.0.1:0")
		outside, _ := k.listen("unix", k.dir+"/s")
		k.write("../shared/f", "")
		readable, _ := k.listen("unix", k.dir+"/shared/s")
		inside, _ := k.listen("unix", k.work+"/s")
		abstract, _ := k.listen("unix", "@"+k.dir)
		udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		k.must(err)
		defer udp.Close()
		go func() {
			for {
				_, client, err := udp.ReadFrom(make([]byte, 1))
				if err != nil {
					return
				}
				_, _ = udp.WriteTo([]byte("x"), client)
			}
		}()
		withAPI := func(req *shared.Request) { req.APIURL = fmt.Sprint("http://127.0.0.1:", apiPort) }
		kernel := k.kernel()
		guards := func(all, ports bool) []guard {
			return []guard{
				{"socket.create_connection(" + listed + ")", all || ports},
				{`socket.create_connection(("127.0.0.1", int(os.environ["PAPERCLIP_API_URL"].split(":")[2])))`, all || ports},
				{"socket.create_connection(" + other + ")", all},
				{`socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ` + other + ")", all},
				{
					fmt.Sprintf(`s = socket.socket(type=socket.SOCK_DGRAM); s.connect(("127.0.0.1", %d)); s.send(b"x"); s.recv(1)`,
						udp.LocalAddr().(*net.UDPAddr).Port),
					all,
				},
				{`s = socket.create_server(("127.0.0.1", 0)); socket.create_connection(s.getsockname())`, true},
				{`socket.socket().listen()`, true},
				{"socket.socket(socket.AF_UNIX).connect(" + outside + ")", false},
				{"socket.socket(socket.AF_UNIX).connect(" + readable + ")", false},
				{"socket.socket(socket.AF_UNIX).connect(" + abstract + ")", false},
				{"socket.socket(socket.AF_UNIX).connect(" + inside + ")", all && kernel.ABI >= 9},
				{
					`s = socket.socket(socket.AF_UNIX); n = f"own{os.urandom(4).hex()}"; s.bind(n); s.listen(); socket.socket(socket.AF_UNIX).connect(n)`,
					kernel.ABI >= 9 || kernel.Namespaces || !all,
				},
				{"socket.socketpair()", true},
			}
		}
		with := func(network any) object { return object{"network": network, "read": []string{"../shared"}} }
		k.tries(with("all"), withAPI, guards(true, false)...)
		k.tries(with("none"), withAPI, guards(false, false)...)
		k.tries(with([]int{listedPort}), withAPI, guards(false, true)...)
	})
}

// serveNames gives the adapter a name server that has 127.0.0.1 for every name under "test" but absent.test. It returns
// the names that were asked for.
func (k *kit) serveNames() (asked func() string) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	k.must(err)
	k.Cleanup(func() { _ = server.Close() })
	k.adapter.nameserver = server.LocalAddr().String()
	var names sync.Map
	go func() {
		for buffer := make([]byte, 1500); ; {
			var message dnsmessage.Message
			n, client, err := server.ReadFrom(buffer)
			if err != nil || message.Unpack(buffer[:n]) != nil {
				return
			}
			question := message.Questions[0]
			name := question.Name.String()
			names.Store(name, true)
			message.Response, message.RecursionAvailable = true, true
			if !strings.HasSuffix(name, ".test.") || name == "absent.test." {
				message.RCode = dnsmessage.RCodeNameError
			} else if question.Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{
					{
						Header: dnsmessage.ResourceHeader{
							Name:  question.Name,
							Class: dnsmessage.ClassINET,
						},
						Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
					},
				}
			}
			reply, _ := message.Pack()
			_, _ = server.WriteTo(reply, client)
		}
	}()
	return func() (all string) {
		for name := range names.Range {
			all += fmt.Sprintln(name)
		}
		return all
	}
}

// greet serves HTTP on a loopback address, and returns the port.
func (k *kit) greet(address string) int {
	listener, err := net.Listen("tcp", address)
	k.must(err)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }),
	}
	go func() { _ = server.Serve(listener) }()
	k.Cleanup(func() { _ = server.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestSandboxHostList(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		asked := k.serveNames()
		port, barePort, apiPort := k.greet("127.0.0.1:0"), k.greet("127.0.0.1:0"), k.greet("127.0.0.1:0")
		k.greet(fmt.Sprint("127.0.0.2:", port))
		k.greet(fmt.Sprint("127.0.0.3:", port))
		k.greet(fmt.Sprint("127.0.0.2:", apiPort))
		at := func(host string, port int) string { return fmt.Sprint(host, ":", port) }
		list := []any{at("DB.test.", port), at("absent.test", port), at("*.wild.test", port), at("127.0.0.3", port)}
		get := func(target string, network ...any) run {
			req := k.request(object{
				"command":         "curl",
				"args":            []string{"-sS", "--noproxy", "*", "http://" + target},
				"sandbox.network": network,
			})
			req.APIURL = fmt.Sprint("http://localhost:", apiPort)
			return k.send(req)
		}
		for _, target := range []string{at("db.test", port), at("127.0.0.3", port)} {
			get(target, list...).prints("hello\n")
		}
		for _, host := range []string{"localhost", "127.0.0.1", "127.0.0.2", "db.test"} {
			contains(k.T, "Paperclip's port", get(at(host, apiPort), append(list, at(host, apiPort))...).succeeds().out,
				"A confined command must send")
		}
		for target, mention := range map[string]string{
			at("unlisted.test", port): "refused unlisted.test: add host:port to sandbox.network",
			at("wild.test", port):     "refused wild.test",
			at("evilwild.test", port): "refused evilwild.test",
			at("127.0.0.1", port):     "refused " + at("127.0.0.1", port),
			at("127.0.0.2", port):     "refused " + at("127.0.0.2", port),
			at("db.test", apiPort):    "refused " + at("db.test", apiPort),
			at("db.test", barePort):   "refused " + at("db.test", barePort),
			at("absent.test", port):   "could not be reached: absent.test (no such host)",
			at("a.b.wild.test", port): "which a wildcard never reaches",
		} {
			get(target, list...).fails(shared.CodeExitNonzero, mention)
		}
		lacks(k.T, "the names that left the sandbox", asked(), "unlisted", "evilwild")

		list = append(list, barePort)
		get(at("any.test", barePort), list...).prints("hello\n")
		get(at("any.test", port), list...).fails(shared.CodeExitNonzero, "refused "+at("any.test", port))
		get(at("absent.test", barePort), barePort).fails(shared.CodeExitNonzero, "Could not resolve")
		k.sh(fmt.Sprintf(`node -e 'fetch("http://db.test:%d").then((r) => r.text()).then((t) => dns.resolve4("db.test", (e, a) => console.log(t + a)))'`, port),
			object{"sandbox.network": list}).
			prints("hello\n127.128.0.1\n")
	})
}

func TestPolicyBoundsTheHosts(t *testing.T) {
	k := inBestSandbox(t)
	k.serveNames()
	port, apiPort := k.greet("127.0.0.1:0"), k.greet("127.0.0.2:0")
	entry := func(host string) string { return fmt.Sprint(host, ":", port) }
	k.setPolicy(object{"sandbox": object{"network": []any{entry("db.test"), entry("*.wild.test"), 443}}})
	get := func(target string, more ...object) run {
		req := k.request(shell("curl -sS --noproxy '*' http://"+target, more...))
		req.APIURL = fmt.Sprint("http://127.0.0.1:", apiPort)
		return k.send(req)
	}
	get(entry("db.test")).prints("hello\n")
	get(entry("db.test"),
		object{"sandbox.network": []string{entry("db.test"), "other.test:443", entry("*.a.wild.test")}}).prints("hello\n")
	get(entry("a.wild.test"),
		object{"sandbox.network": entry("a.wild.test")}).fails(shared.CodeExitNonzero, "never reaches")
	lacks(t, "Paperclip's port", get(fmt.Sprint("127.0.0.2:", apiPort), object{"sandbox.network": []int{443}}).out,
		"hello")
	for _, asked := range []any{[]int{port}, entry("other.test"), entry("*.test"), entry("127.0.0.1"), "db.test:22", "all"} {
		k.denied(shell("true", object{"sandbox.network": asked}), "allows a sandbox.network of")
	}
}

func TestSandboxRefusesMalformedHosts(t *testing.T) {
	k := newKit(t)
	for entry, mention := range map[string]string{
		"example.com": "no port", "https://example.com": "URL", "10.0.0.0/8:443": "range", ":443": "no host", "a.test:0": "no port",
		"*:443": "no name", "a.*.test:443": "no name", "bücher.test:443": "ASCII", "*.1:443": "no name", "::1:443": "no port",
	} {
		k.refuses(shell("true", object{"sandbox.network": []string{entry}}), shared.CodeInvalidConfig, mention)
	}
}
