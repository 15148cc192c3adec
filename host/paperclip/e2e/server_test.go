//go:build e2e && linux

// Package e2e tests the adapter inside a real Paperclip server, through its HTTP API and its pages. Run it with make
// e2e.
package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func TestMain(m *testing.M) {
	os.Exit(testbed.Main(m))
}

type object = map[string]any

// nobody runs the server when the test is root, because Postgres refuses to run as root.
const nobody = 65534

const serverGitValue = "made-up-value-of-the-server"

// pollPause keeps many waiting tests from starving the server.
const pollPause = 100 * time.Millisecond

// exitTimeout only turns a hang into a failure.
const exitTimeout = 2 * time.Minute

// server is a private Paperclip on loopback, with its outbound calls off.
type server struct {
	testing.TB
	*state
	company string
}

// in returns the server for a subtest.
func (s server) in(t testing.TB) server { return server{t, s.state, s.company} }

// withCompany returns the server with a new company, so that a test sees only its own agents and tasks.
func (s server) withCompany() server {
	s.company = s.api("POST /companies", object{"name": "Example Co"}).Get("id").Str
	s.Cleanup(func() {
		if s.Failed() {
			runs, _ := s.try("GET /companies/:company/heartbeat-runs", nil)
			s.Logf("runs: %.5000s", runs.Get("#.[createdAt,contextSnapshot.issueId,contextSnapshot.wakeReason,status,error]"))
			tasks, _ := s.try("GET /companies/:company/issues?limit=40", nil)
			for _, task := range tasks.Array() {
				comments, _ := s.try("GET /issues/"+task.Get("id").Str+"/comments", nil)
				s.Logf("%s: %.2000s", task.Get("[id,title,status,activeRecoveryAction.cause]"), comments.Get("#.[createdAt,body]"))
			}
		}
	})
	return s
}

// ownServer is for a test that restarts or reinstalls. Such tests are slow, and -short leaves them out.
func ownServer(t *testing.T, mode string, prepare ...func(server)) server {
	testbed.Slow(t)
	t.Parallel()
	s := newServer(t, mode, prepare...)
	if mode == "authenticated" {
		s.signUp()
	}
	return s.withCompany()
}

type state struct {
	home, url, key string
	// database is on a tmpfs where there is one, because most of a task's time goes to waiting for the disk.
	database string
	// secret signs tokens and sessions, across restarts too.
	secret string
	// user and cookie are those of whoever signed up.
	user, cookie string
	// env has further variables for the server.
	env                []string
	port, databasePort int
	process            *exec.Cmd
	exited             chan struct{}
}

func freePort(t testing.TB) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func newServer(t testing.TB, mode string, prepare ...func(server)) server {
	home, err := os.MkdirTemp("", "paperclip")
	s := server{
		TB:    t,
		state: &state{home: home, secret: rand.Text() + rand.Text(), port: freePort(t), databasePort: freePort(t)},
	}
	s.must(err)
	s.url = fmt.Sprint("http://127.0.0.1:", s.port)
	s.giveToServer(home)
	s.mkdir("tmp")
	s.database = testbed.MemoryDir(t)
	s.giveToServer(s.database)
	t.Cleanup(func() {
		s.stop(syscall.SIGTERM)
		s.stopHosts()
		if log, _ := os.ReadFile(s.path("server.log")); t.Failed() {
			log = regexp.MustCompile(`(?m)^.*GET \S+ 200.*\n`).ReplaceAll(log, nil)
			t.Logf("the end of the server's log, without reads:\n%s", log[max(0, len(log)-8000):])
		}
		s.must(os.RemoveAll(home))
	})
	for _, step := range prepare {
		step(s)
	}
	s.start(mode)
	return s
}

func (s server) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s server) path(name string) string { return filepath.Join(s.home, name) }

func (s server) giveToServer(path string) {
	if os.Geteuid() == 0 {
		s.must(os.Chown(path, nobody, nobody))
	}
}

func (s server) mkdir(name string) string {
	s.must(os.MkdirAll(s.path(name), 0o755))
	for dir := name; dir != "."; dir = filepath.Dir(dir) {
		s.giveToServer(s.path(dir))
	}
	return s.path(name)
}

func (s server) start(mode string) {
	s.mkdir("instances/default")
	config, _ := json.Marshal(object{
		"$meta":  object{"version": 1, "updatedAt": "2030-01-01T00:00:00Z", "source": "configure"},
		"server": object{"deploymentMode": mode, "host": "127.0.0.1", "port": s.port},
		"database": object{
			"mode":                    "embedded-postgres",
			"embeddedPostgresPort":    s.databasePort,
			"embeddedPostgresDataDir": s.database + "/db",
		},
		"storage":   object{"provider": "local_disk", "localDisk": object{"baseDir": s.path("instances/default/storage")}},
		"logging":   object{"mode": "file", "logDir": s.path("logs")},
		"telemetry": object{"enabled": false},
		"updates":   object{"checkEnabled": false},
	})
	s.must(os.WriteFile(s.path("instances/default/config.json"), config, 0o644))
	log, err := os.OpenFile(s.path("server.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	s.must(err)
	defer log.Close()

	cmd := exec.Command("node",
		filepath.Join(os.Getenv("PAPERCLIP_PREFIX"), "node_modules/@paperclipai/server/dist/index.js"))
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.home, log, log
	cmd.Env = []string{
		"PATH=" + serverPath(s.home),
		"LANG=C.UTF-8",
		"HOME=" + s.home,
		"TMPDIR=" + s.path("tmp"),
		"PAPERCLIP_HOME=" + s.home,
		"HOST=127.0.0.1",
		fmt.Sprint("PORT=", s.port),
		"PAPERCLIP_MIGRATION_AUTO_APPLY=true",
		"PAPERCLIP_DB_BACKUP_ENABLED=false",
		"PAPERCLIP_AGENT_JWT_SECRET=jwt" + s.secret,
		"BETTER_AUTH_SECRET=" + s.secret,
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
		"GH_TOKEN=" + serverGitValue,
		"PAPERCLIP_GIT_TOKEN=" + serverGitValue,
		"SSH_AUTH_SOCK=" + serverGitValue,
		"HEARTBEAT_SCHEDULER_INTERVAL_MS=10000",
		"PAPERCLIP_TELEMETRY_DISABLED=1",
		"DO_NOT_TRACK=1",
		"PAPERCLIP_UPDATE_CHECK=0",
		"PAPERCLIP_ANNOUNCEMENTS_ENABLED=false",
		"npm_config_offline=true",
	}
	cmd.Env = append(cmd.Env, s.env...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	s.must(cmd.Start())
	exited := make(chan struct{})
	s.process, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	testbed.Until(s, "the server to start", func() bool {
		select {
		case <-exited:
			s.Fatal("the server exited")
		default:
		}
		health, _ := s.try("GET /health", nil)
		return health.Get("status").Str == "ok"
	})
}

// stop ends the server, and then the database that a killed server leaves.
func (s server) stop(signal syscall.Signal) {
	if s.process == nil {
		return
	}
	process := s.process.Process
	_ = process.Signal(signal)
	kill := time.AfterFunc(exitTimeout, func() { _ = process.Kill() })
	<-s.exited
	if !kill.Stop() {
		s.Error("the server had to be killed; its database connections may have deadlocked")
	}
	pidFile, _ := os.ReadFile(s.database + "/db/postmaster.pid")
	for _, pid := range testbed.PIDs(strings.SplitN(string(pidFile), "\n", 2)[0]) {
		if p, _ := testbed.Find(pid); strings.Contains(p.Command, s.database) {
			_ = syscall.Kill(pid, syscall.SIGINT)
			testbed.Until(s, "the database to stop", func() bool { return !testbed.AnyAlive(pid) })
		}
	}
}

// stopHosts ends those of this server's that wait for it to return, with a run to deliver.
func (s server) stopHosts() {
	for _, p := range testbed.Descendants(1) {
		if strings.Contains(p.Command, "adapter-host serve --dir "+s.home+"/") {
			_ = syscall.Kill(p.PID, syscall.SIGTERM)
			testbed.Until(s, "a host to end", func() bool { return !testbed.AnyAlive(p.PID) })
		}
	}
}

// send takes a call as "METHOD /path", where :company stands for the test's company.
func (s server) send(call string, body []byte, headers members) ([]byte, error) {
	method, path, _ := strings.Cut(strings.Replace(call, ":company", s.company, 1), " ")
	request, err := http.NewRequest(method, s.url+"/api"+path, bytes.NewReader(body))
	s.must(err)
	request.Header.Set("Content-Type", "application/json")
	if s.key != "" && headers == nil {
		request.Header.Set("Authorization", "Bearer "+s.key)
	}
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	response, err := (&http.Client{Timeout: 90 * time.Second}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s answered %d: %.500s", call, response.StatusCode, data)
	}
	return data, err
}

func (s server) try(call string, body any) (gjson.Result, error) {
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body)
	}
	if strings.HasPrefix(call, "GET") {
		time.Sleep(pollPause)
	}
	data, err := s.send(call, payload, nil)
	return gjson.ParseBytes(data), err
}

func (s server) api(call string, body any) gjson.Result {
	s.Helper()
	answer, err := s.try(call, body)
	s.must(err)
	return answer
}

// command is one of the server's user. It finds the server in Paperclip's config.
func (s server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.home
	cmd.Env = append(os.Environ(), "PAPERCLIP_HOME="+s.home, "PAPERCLIP_API_URL=", "PAPERCLIP_API_KEY="+s.key,
		"TMPDIR="+s.path("tmp"))
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		cmd.Env = append(cmd.Env, "HOME="+s.home, "PATH="+serverPath(s.home))
	}
	return cmd
}

// serverPath has Node, and no Go.
func serverPath(home string) string {
	node, _ := exec.LookPath("node")
	return filepath.Dir(node) + ":" + home + "/bin:/usr/bin:/bin"
}

// cli runs adapter-host from a directory of binaries.
func (s server) cli(binDir string, args ...string) (string, error) {
	output, err := s.command(filepath.Join(binDir, "adapter-host"), args...).CombinedOutput()
	return string(output), err
}

func (s server) manage(binDir string, args ...string) string {
	s.Helper()
	output, err := s.cli(binDir, args...)
	s.Logf("adapter-host %s\n%s", strings.Join(args, " "), output)
	if err != nil {
		s.Fatal(err)
	}
	return output
}

// helpers are the adapter's processes beneath the server.
func (s server) helpers(mention string) (pids []int) {
	for _, p := range testbed.Descendants(s.process.Process.Pid) {
		if strings.Contains(p.Command, "external-adapters") && strings.Contains(p.Command, mention) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}
