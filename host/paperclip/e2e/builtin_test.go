//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// difference is a row of the manual's comparison: what is seen under the built-in adapter, and under this one.
type difference struct {
	name          string
	see           func(server) string
	builtIn, ours string
}

func TestDifferencesFromTheBuiltIn(t *testing.T) {
	s := ownServer(t, "local_trusted")
	binaries := testbed.Binaries(t, "1.0.0")
	compare := func(adapter string, want func(difference) string) {
		for _, d := range differences {
			t.Run(adapter+"/"+d.name, func(t *testing.T) {
				if got := d.see(s.in(t)); got != want(d) {
					t.Errorf("saw %.300q, want %q", got, want(d))
				}
			})
		}
	}
	compare("built-in", func(d difference) string { return d.builtIn })
	s.manage(binaries, "paperclip", "install")
	compare("ours", func(d difference) string { return d.ours })
	t.Run("a safe import", func(t *testing.T) { s.in(t).importsOnlyOtherTypes(binaries) })
	t.Run("a package that does not load", func(t *testing.T) { s.in(t).fallsBackInSilence(binaries) })
}

var differences = []difference{
	{"a process after an exit", server.daemonAfterExit, "alive", "gone"},
	{"a process that holds the output", server.outputOfADaemon, "late\n", ""},
	{"a process after a cancel", server.daemonAfterCancel, "alive", "gone"},
	{
		"no grace",
		logOf(portable(`trap 'echo cleaned; exit' TERM; sleep 999 & wait`, object{"timeoutSec": 2, "graceSec": 0})),
		"cleaned\n",
		"",
	},
	{
		"a real-time signal",
		memberOf("[status,errorCode]", portable("kill -34 $$")),
		`["succeeded",null]`,
		`["failed","killed_by_signal"]`,
	},
	{
		"output before a timeout",
		memberOf("resultJson.stdout", portable("echo kept; exec sleep 999", object{"timeoutSec": 2})),
		"",
		"kept\n",
	},
	{"long output", server.keptOutput, "50000", "24576"},
	{"split characters", server.splitCharacters, "corrupted", "whole"},
	{"NUL", logOf(portable(`printf 'a\000'`)), "a\x00", "a\uFFFD"},
	{
		"a secret",
		stdoutOf(`printf $DB_PASSWORD`, object{"env": object{"DB_PASSWORD": "made-up-password"}}),
		"made-up-password",
		"***",
	},
	{
		"a result",
		memberOf("[resultJson.summary,usageJson.costUsd]", portable(`echo '{"summary":"Done.","costUsd":1}'`)),
		`[]`,
		`["Done.",1]`,
	},
	{"a reported failure", memberOf("status", portable(`echo '{"errorMessage":"No rows."}'`)), "succeeded", "failed"},
	{
		"the default cwd",
		stdoutOf(`case $(pwd -P) in "$HOME") printf server;; */workspaces/*) printf workspace;; esac`),
		"server",
		"workspace",
	},
	{"a missing cwd", memberOf("status", portable("true", object{"cwd": "not-yet"})), "failed", "succeeded"},
	{"args as a string", logOf(object{"command": "echo", "args": "a b", "extraArgs": []string{"c"}}), "\n", "a b c\n"},
	{"numbers", logOf(object{"command": "echo", "args": []any{"a", 1}}), "a\n", "a 1\n"},
	{
		"a timeout as a string",
		memberOf("status", portable("sleep 3", object{"timeoutSec": "0.5"})),
		"succeeded",
		"timed_out",
	},
	{
		"a timeout of 30 days",
		memberOf("status", portable("sleep 3", object{"timeoutSec": 30 * 86400})),
		"timed_out",
		"succeeded",
	},
	{"a wrong value", memberOf("errorCode", portable("true", object{"timeoutSec": -1})), "", "invalid_config"},
	{"an unknown key", memberOf("resultJson.adapterWarnings.#", portable("true", object{"colour": 1})), "", "1"},
	{"the server's secret", stdoutOf(`printf "${BETTER_AUTH_SECRET+set}"`), "set", ""},
	{"the server's git token", stdoutOf(`printf "${GH_TOKEN+set}"`, object{"inheritEnv": false}), "set", ""},
	{
		"the run's variables",
		stdoutOf(`printf "$PAPERCLIP_WAKE_REASON|${PAPERCLIP_CONTEXT_FILE+file}|$PYTHONUNBUFFERED"`),
		"||",
		"test|file|1",
	},
	{
		"a failure's cause",
		memberOf("error", portable("echo No rows. >&2; exit 3")),
		"Process exited with code 3",
		"Process exited with code 3: No rows.",
	},
	{"a command that never started", server.holdAfterMissingCommand, "held", "free"},
	{"a task that is left open", secondRunOf(object{"closeIssueOnSuccess": false}), "succeeded", "succeeded"},
	{"a task after a success", server.statusAfterSuccess, "open", "done"},
	{"the server's settings", stdoutOf(`printf "${PORT+passed}"`), "passed", ""},
	{"a script with CRLF", server.testOfCRLFScript, "pass", "fail"},
	{"a remote environment", func(s server) string { return s.runRemotely().Get("status").Str }, "succeeded", "failed"},
	{"a process after the server's death", server.daemonAfterServerDeath, "alive", "gone"},
}

func memberOf(path string, config object) func(server) string {
	return func(s server) string { return s.run(config).Get(path).String() }
}

func stdoutOf(line string, more ...object) func(server) string {
	return memberOf("resultJson.stdout", portable(line, more...))
}

func logOf(config object) func(server) string {
	return func(s server) string {
		_, own, _ := strings.Cut(s.log(s.run(config).Get("id").Str, "stdout"), "\n") // The first line is Paperclip's.
		return own
	}
}

// fate says what has become of processes, and ends those that are left.
func fate(pids ...int) string {
	if !testbed.AnyAlive(pids...) {
		return "gone"
	}
	for _, pid := range pids {
		if testbed.AnyAlive(pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	return "alive"
}

func (s server) daemonAfterExit() string {
	return fate(testbed.PIDs(stdoutOf("setsid sleep 999 > /dev/null 2>&1 & echo $!")(s))...)
}

func (s server) outputOfADaemon() string {
	return stdoutOf("setsid sh -c 'sleep 5; echo late' &")(s)
}

func (s server) daemonAfterCancel() string {
	run, pids := s.startDaemon("wait")
	s.api("POST /heartbeat-runs/"+run+"/cancel", nil)
	s.ended(run)
	return fate(pids...)
}

func (s server) daemonAfterServerDeath() string {
	_, pids := s.startDaemon("wait")
	helpers := s.helpers("")
	s.stop(syscall.SIGKILL)
	testbed.Until(s, "the helpers to end", func() bool { return !testbed.AnyAlive(helpers...) })
	s.start("local_trusted")
	return fate(pids...)
}

func (s server) keptOutput() string {
	return fmt.Sprint(len(stdoutOf("yes | head -c 50000")(s)))
}

func (s server) splitCharacters() string {
	if strings.Contains(logOf(portable(`python3 -c 'print("\u20ac" * 70000)'`))(s), "\uFFFD") {
		return "corrupted"
	}
	return "whole"
}

func (s server) holdAfterMissingCommand() string {
	issue := s.assign(s.hire(object{"command": "no-such-tool"}), "Start nothing "+s.Name())
	s.reaches(issue, "blocked")
	if s.api("GET /issues/"+issue, nil).Get("executionBlocker").IsObject() {
		return "held"
	}
	return "free"
}

func secondRunOf(keys object) func(server) string {
	return func(s server) string {
		agent := s.hire(portable("echo Loaded.", keys))
		defer s.pause(agent)
		s.assign(agent, "Stay open "+s.Name())
		return s.nthRun(agent, 2).Get("status").Str
	}
}

func (s server) statusAfterSuccess() string {
	agent := s.hire(portable("echo Loaded."))
	defer s.pause(agent)
	issue := s.assign(agent, "Close "+s.Name())
	s.nthRun(agent, 1)
	if s.api("GET /issues/"+issue, nil).Get("status").Str == "done" {
		return "done"
	}
	return "open"
}

func (s server) testOfCRLFScript() string {
	script := s.mkdir("jobs") + "/crlf.sh"
	s.must(os.WriteFile(script, []byte("#!/bin/sh\r\ntrue\r\n"), 0o755))
	return s.api("POST /companies/:company/adapters/process/test-environment", object{"adapterConfig": object{"command": script}}).
		Get("status").
		Str
}

func (s server) importsOnlyOtherTypes(binaries string) {
	s.manage(binaries, "paperclip", "install", "--type", "process_plugin")
	defer s.manage(binaries, "paperclip", "uninstall", "--type", "process_plugin")
	for adapterType, refused := range map[string]bool{"process": true, "process_plugin": false} {
		company := "/companies/" + s.api("POST /companies", object{"name": "Of " + adapterType}).Get("id").Str
		s.api("POST "+company+"/agents",
			object{"name": "Loader", "adapterType": adapterType, "adapterConfig": object{"command": "true"}})
		bundle := s.api("POST "+company+"/exports", object{"include": object{"company": true, "agents": true}})
		_, err := s.try("POST /companies/:company/imports/apply", object{
			"source":  object{"type": "inline", "rootPath": bundle.Get("rootPath").Str, "files": bundle.Get("files").Value()},
			"target":  object{"mode": "existing_company", "companyId": s.company},
			"include": object{"company": false, "agents": true},
		})
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "not allowed in safe imports") {
			s.Errorf("importing an agent of the type %s gave %v", adapterType, err)
		}
	}
}

func (s server) fallsBackInSilence(binaries string) {
	s.stop(syscall.SIGTERM)
	s.must(os.WriteFile(s.path("external-adapters/paperclip/process/index.mjs"), []byte("not a module"), 0o644))
	s.start("local_trusted")
	s.want(s.run(portable("true", object{"sandbox": true})),
		members{"status": "succeeded", "resultJson.adapterVersion": ""})
	output, _ := s.cli(binaries, "paperclip", "status")
	s.mentions(output, "fallen back to the built-in")
}
