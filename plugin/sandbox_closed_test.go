//go:build linux

package plugin

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSandboxReachesNoServiceOfThisMachineByDefault(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		service, port := k.listen("tcp", "127.0.0.1:0")
		other, _ := k.listen("tcp", "127.0.0.1:0")
		connect := func(address string, allowed bool) guard {
			return guard{"socket.create_connection(" + address + ")", allowed}
		}
		k.tries(true, nil, connect(service, false), connect(fmt.Sprintf(`("0.0.0.0", %d)`, port), false),
			connect(fmt.Sprintf(`("::ffff:127.0.0.1", %d)`, port), false))
		k.tries(object{"network": []string{"*", fmt.Sprint("localhost:", port)}}, nil, connect(service, true),
			connect(other, false))
	})
}

func TestConfinedCommandsReachPaperclipThroughTheGateway(t *testing.T) {
	const token = "made-up-run-token"
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusTeapot)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"id":"1"}`)
	}))
	defer api.Close()
	port := api.Listener.Addr().(*net.TCPAddr).Port
	const calls = `call() { curl -s --noproxy '*' -o /dev/null -w '%{http_code} ' "$@"; }; as="Authorization: Bearer $PAPERCLIP_API_KEY"
		call -H "$as" "$PAPERCLIP_API_URL/api/issues/1/comments" -d '{"body":"Hello."}'
		call -H "$as" "$PAPERCLIP_API_URL/api/agents/1" -X PATCH -d '{}'
		call "$PAPERCLIP_API_URL/api/issues/1"
		call "$1/api/agents/1" -X PATCH
		env | grep -c run-token; grep -c run-token "$PAPERCLIP_CONTEXT_FILE"; true`
	send := func(k *kit, more ...object) run {
		req := k.request(shell(calls, append(more, object{"args": []string{api.URL}})...))
		req.APIURL = api.URL
		return k.send(req)
	}
	inBothSandboxes(t, 1, func(k *kit) {
		listed := object{"sandbox.network": []int{port}}
		send(k, listed).prints("200 403 401 401 0\n0\n")
		send(k, listed, object{"apiAccess": "full"}).prints("200 200 401 401 0\n0\n")
	})
	k := inBestSandbox(t)
	send(k).prints("200 200 418 418 1\n0\n")
	send(k, sandboxed).prints("200 403 401 401 0\n0\n")
	if os.Geteuid() == 0 {
		k.openToAll()
		send(k, object{"user": "nobody"}).prints("200 403 401 418 0\n0\n")
	}
	k.setPolicy(object{"sandbox": true, "apiAccess": "tasks"})
	k.denied(shell("true", object{"apiAccess": "full"}), "apiAccess")
}

func TestSandboxAndTheHostsCredentials(t *testing.T) {
	k := inNamespaces(t)
	request := func(more ...object) shared.Request {
		req := k.request(
			shell(`echo "${AWS_SECRET_ACCESS_KEY+aws} ${DB_URL+db} ${GH_TOKEN+gh} $REGION $OWN$TOOL_HOME$PRIVATE_HOME"`,
				append(more, sandboxed)...),
		)
		req.HostEnv = []string{
			"PATH=/usr/bin:/bin",
			"AWS_SECRET_ACCESS_KEY=made-up-key",
			"DB_URL=postgres://etl:made-up-password@db/x",
			"GH_TOKEN=made-up-token",
			"REGION=north",
		}
		return req
	}
	checked := func(more ...object) string {
		report, err := k.adapter.TestEnvironment(t.Context(), request(more...))
		k.must(err)
		return fmt.Sprint(report.Checks)
	}
	contains(t, "the test", checked(), "AWS_SECRET_ACCESS_KEY, DB_URL, GH_TOKEN, REGION")
	withPaths := request()
	withPaths.HostEnv = append(withPaths.HostEnv, "TOOL_HOME=/usr/lib", "PRIVATE_HOME=/var/log")
	k.send(withPaths).prints("    /usr/lib\n")
	contains(t, "the test", checked(object{"inheritEnv": true}), "credentials: AWS_SECRET_ACCESS_KEY, DB_URL, GH_TOKEN.")
	k.send(request(object{"inheritEnv": true})).prints("aws db gh north \n")

	k.setPolicy(object{"inheritEnv": []string{"REG*"}})
	lacks(t, "the test", checked(), "credentials:")
	k.send(request(object{"env": object{"GH_TOKEN": "made-up-token", "OWN": "own"}})).prints("   north own\n")
	k.send(request(object{"env": object{"GH_TOKEN": "the-agents-token"}, "inheritEnv": false})).prints("  gh  \n")
	k.send(request(object{"inheritEnv": []string{"REGION"}})).prints("   north \n")
	k.denied(shell("true", object{"inheritEnv": true}), "limits inheritEnv")
	k.denied(shell("true", object{"inheritEnv": []string{"AWS_*"}}), "leaves out AWS_*")
}

func TestSandboxReadsOfEtcWhatEveryUserMay(t *testing.T) {
	if _, err := os.ReadFile("/etc/shadow"); err != nil {
		t.Skip("this user has no private file in /etc")
	}
	inBothSandboxes(t, 1, func(k *kit) {
		k.tries(true, nil, guard{`open("/etc/passwd").read()`, true}, guard{`open("/etc/shadow").read()`, false})
		k.tries(object{"read": []string{"/etc/shadow"}}, nil, guard{`open("/etc/shadow").read()`, true})
	})
}

func TestSandboxHidesOtherRunsUnderAnyGrant(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		k.write("../tmp/plain", "plain\n")
		k.Setenv("TMPDIR", k.dir+"/tmp")
		k.execute(k.Context(), k.request(shell(`mkfifo go; echo "$PAPERCLIP_CONTEXT_FILE"; cat go`)), func(theirs string) {
			defer func() { k.must(os.WriteFile(k.work+"/go", nil, 0)) }()
			for _, grant := range []object{{"sandbox.read": "/"}, {"sandbox.read": "../tmp"}, {"sandbox.write": "../tmp"}} {
				peek := shell(`cat ../tmp/plain; ! cat "$1" && cat "$PAPERCLIP_CONTEXT_FILE" > /dev/null`, grant,
					object{"args": []string{strings.TrimSpace(theirs)}})
				if r := k.run(peek); k.kernel().Namespaces || grant["sandbox.write"] == nil {
					r.prints("plain\n")
				} else {
					r.fails(shared.CodeSandboxUnavailable, "where other runs have their files")
				}
			}
		}).succeeds()
	})
}
