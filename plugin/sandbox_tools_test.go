//go:build linux

package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// tool is an ordinary use of a real program. Each works in the namespace sandbox without a grant.
type tool struct {
	use, needs, line string
	// In the basic sandbox it takes the grant, or cannot work at all.
	grant      object
	namespaces bool
}

const browserFlags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"

var (
	readProc = object{"sandbox.read": []string{"/proc"}}
	tools    = []tool{
		{
			use:   "Python, with `sqlite3`, `ssl` and a virtual environment",
			needs: "python3",
			line:  `python3 -m venv --without-pip v && v/bin/python -c 'import sqlite3, ssl; sqlite3.connect("db").execute("create table t(a)")'`,
		},
		{
			use:   "Python's `multiprocessing`",
			needs: "python3",
			line:  `python3 -c 'import multiprocessing as m; m.Pool(1).map(abs, [1])'`,
			grant: object{"sandbox.write": []string{"/dev/shm"}},
		},
		{
			use:   "A pseudo-terminal that the command opens",
			needs: "python3",
			line:  `python3 -c 'import os; os.openpty()'`,
			grant: object{"sandbox.write": []string{"/dev/ptmx", "/dev/pts"}},
		},
		{use: "`ps`", needs: "ps", line: "ps -e | grep ps", grant: readProc},
		{
			use:   "A child that reads `/proc/self`, as Node's `process.memoryUsage` does",
			needs: "node",
			line:  "node -e 'process.memoryUsage()'; exit $?",
			grant: readProc,
		},
		{
			use:   "Node and npm",
			needs: "npm",
			line:  `mkdir dep && echo '{"name":"dep","version":"1.0.0"}' > dep/package.json && echo {} > package.json && npm install --offline --no-audit ./dep && test -e node_modules/dep`,
		},
		{
			use:   "Go",
			needs: "go",
			line:  `go mod init job && echo 'package job; func F() {}' > job.go && go build && go env -w GOFLAGS=-v`,
		},
		{
			use:   "Node's `fs.watch`",
			needs: "node",
			line:  `node -e 'fs.watch(".", () => process.exit()); fs.writeFileSync("f", "")'`,
		},
		{use: "gcc", needs: "gcc", line: "echo 'int main() {}' > a.c && gcc a.c && ./a.out"},
		{
			use:   "git",
			needs: "git",
			line:  "git init -q . && " + git + " commit -q --allow-empty -m first && git gc -q && git clone -q . copy",
		},
		{
			use:        "Java's temporary files",
			needs:      "java",
			line:       `echo 'class T { public static void main(String[] a) throws Exception { java.io.File.createTempFile("job", "").delete(); } }' > T.java && java T.java`,
			namespaces: true,
		},
		{use: "Writing to `/tmp`", needs: "mktemp", line: "rm $(mktemp -p /tmp)", namespaces: true},
		{
			use:        "`tar --xattrs`",
			needs:      "python3",
			line:       `touch f && python3 -c 'import os; os.setxattr("f", "user.a", b"b")' && tar --xattrs -cf t f && rm f && tar --xattrs -xf t && python3 -c 'import os; os.getxattr("f", "user.a")'`,
			namespaces: true,
		},
		{
			use:   "A server on loopback under `\"none\"`, and curl",
			needs: "curl",
			line:  `mkfifo port; node -e 'const s = http.createServer((_, r) => r.end()).listen(0, "127.0.0.1", () => fs.writeFileSync("port", s.address().port + ""))' || echo > port & curl -f --noproxy '*' localhost:$(cat port)`,
		},
		{
			use:        "Postgres's `initdb` and server, and `psql`",
			needs:      "initdb",
			line:       `initdb -N -A trust db && pg_ctl -w -D db -o "-k /tmp" start && psql -h /tmp -c 'select 1' postgres && psql -h localhost -c 'select 1' postgres`,
			namespaces: true,
		},
		{
			use:        "Chromium",
			needs:      "chromium",
			line:       `chromium ` + browserFlags + ` --dump-dom 'data:text/html,<p>page' | grep '<p>page'`,
			namespaces: true,
		},
	}
)

// asOrdinaryUser runs a line without network, and not as root, which Postgres and Chromium refuse.
func (k *kit) asOrdinaryUser(line string, more ...object) run {
	work, err := os.MkdirTemp(k.work, "")
	k.must(err)
	config := shell(line,
		append([]object{{"cwd": work, "sandbox.network": "none", "timeoutSec": 120, "graceSec": 1}}, more...)...)
	if os.Geteuid() == 0 {
		k.openToAll()
		k.must(os.Chown(work, nobody, nobody))
		config["user"] = "nobody"
	}
	req := k.request(config)
	req.HostEnv = []string{"PATH=" + toolsPath()}
	return k.send(req)
}

// toolsPath has the directories of PATH that any user can reach, and Debian's for Postgres.
func toolsPath() string {
	dirs, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	dirs = append(dirs, filepath.SplitList(os.Getenv("PATH"))...)
	return strings.Join(
		slices.DeleteFunc(dirs, func(dir string) bool { return os.Geteuid() == 0 && strings.HasPrefix(dir, "/root/") }), ":")
}

func (k *kit) needsTool(name string) {
	if k.sh("command -v "+name, object{"env": object{"PATH": toolsPath()}}).ErrorCode != "" {
		k.Skip(name, " is not installed")
	}
}

func TestTools(t *testing.T) {
	for _, tool := range tools {
		t.Run(tool.use, func(t *testing.T) {
			t.Parallel()
			k := inNamespaces(t)
			k.needsTool(tool.needs)
			k.asOrdinaryUser(tool.line).succeeds()
			if tool.needs != "chromium" { // It would call its maker.
				k.asOrdinaryUser(tool.line, object{"sandbox.network": nil, "sandbox": true}).succeeds()
			}

			k = newBox(t, newestABI, false)
			r := k.asOrdinaryUser(tool.line)
			equal(t, "whether it hangs in the basic sandbox", r.TimedOut, false)
			equal(t, "whether the basic sandbox fails it without a grant ("+r.ErrorMessage+")", r.ErrorCode != "",
				tool.grant != nil || tool.namespaces)
			if tool.grant != nil {
				k.asOrdinaryUser(tool.line, tool.grant).succeeds()
			}
		})
	}
}

func TestToolsReachAListedDatabase(t *testing.T) {
	k := inNamespaces(t)
	k.needsTool("initdb")
	k.serveNames()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	k.must(err)
	port := free.Addr().(*net.TCPAddr).Port
	k.must(free.Close())
	if os.Geteuid() == 0 {
		k.openToAll()
	}
	server := shell(fmt.Sprintf(
		`initdb -N -A trust db >&2 && pg_ctl -w -D db -o "-k '' -h 127.0.0.1 -p %d" start >&2 && echo up && exec sleep 999`,
		port), object{"env": object{"PATH": toolsPath()}, "graceSec": 0, "sandbox.network": "all"})
	if os.Geteuid() == 0 {
		server["user"] = "nobody"
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	k.execute(ctx, k.request(server), func(string) {
		defer stop()
		query, listed := fmt.Sprintf("psql -At -p %d -c 'select 6 * 7' postgres -h ", port),
			object{"sandbox.network": fmt.Sprint("db.test:", port)}
		k.asOrdinaryUser(query+"db.test", listed).prints("42\n")
		k.asOrdinaryUser(query+"127.0.0.2,db.test", object{"sandbox.network": []int{port}}).prints("42\n")
		k.asOrdinaryUser(query+"other.test", listed).fails(shared.CodeExitNonzero, "refused other.test")
	}).fails(shared.CodeCancelled)
}

func TestToolsAreDocumented(t *testing.T) {
	table := "| Use | In the basic sandbox |\n|---|---|\n"
	for _, tool := range tools {
		basic := "Works"
		for key, list := range tool.grant {
			encoded, _ := json.Marshal(list)
			basic = fmt.Sprintf("Needs `%q: %s`", strings.TrimPrefix(key, "sandbox."),
				strings.ReplaceAll(string(encoded), ",", ", "))
		}
		if tool.namespaces {
			basic = "Fails"
		}
		table += fmt.Sprintf("| %s | %s |\n", tool.use, basic)
	}
	if !strings.Contains(newKit(t).read("../docs/sandbox.md"), table) {
		t.Errorf("docs/sandbox.md must hold this table:\n%s", table)
	}
}
