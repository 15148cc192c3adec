//go:build e2e && linux

package e2e

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func shell(line string, more ...object) object {
	config := object{"command": line, "shell": true}
	for _, keys := range more {
		maps.Copy(config, keys)
	}
	return config
}

// portable is shell in the keys that the built-in adapter knows too.
func portable(line string, more ...object) object {
	config := shell(line, more...)
	config["command"], config["args"] = "sh", []string{"-c", line}
	delete(config, "shell")
	return config
}

func (s server) hire(config object) (agent string) {
	s.Helper()
	return s.hireAs("Agent "+rand.Text()[:6], config, nil)
}

func (s server) hireAs(name string, config, runtime object) (agent string) {
	s.Helper()
	body := object{"name": name, "adapterType": "process", "adapterConfig": config}
	if runtime != nil {
		body["runtimeConfig"] = runtime
	}
	return s.api("POST /companies/:company/agents", body).Get("id").Str
}

func (s server) assign(agent, title string) (issue string) {
	s.Helper()
	return s.api("POST /companies/:company/issues", object{"title": title, "status": "todo", "assigneeAgentId": agent}).
		Get("id").
		Str
}

func (s server) wake(agent string) (run string) {
	s.Helper()
	return s.api("POST /agents/"+agent+"/wakeup", object{"reason": "test"}).Get("id").Str
}

// runsOf returns the ids of an agent's runs, oldest first.
func (s server) runsOf(agent string) (runs []string) {
	for _, run := range slices.Backward(s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).Array()) {
		runs = append(runs, run.Get("id").Str)
	}
	return runs
}

// nthRun waits until the agent has an nth run, counted from 1, and that has ended.
func (s server) nthRun(agent string, n int) gjson.Result {
	s.Helper()
	testbed.Until(s, "a run", func() bool { return len(s.runsOf(agent)) >= n })
	return s.ended(s.runsOf(agent)[n-1])
}

func (s server) ended(id string) (run gjson.Result) {
	s.Helper()
	testbed.Until(s, "the run to end", func() bool {
		run = s.api("GET /heartbeat-runs/"+id, nil)
		return !isUnderWay(run)
	})
	return run
}

func isUnderWay(run gjson.Result) bool {
	return slices.Contains([]string{"queued", "scheduled_retry", "running"}, run.Get("status").Str)
}

// pause is for an agent whose runs may just be ending. Paperclip's own query can then fail while it records one. It
// drops that result, pauses the agent, and answers 409.
func (s server) pause(agent string) {
	s.Helper()
	if _, err := s.try("POST /agents/"+agent+"/pause", nil); err != nil {
		if !s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).Get(`#(error%"Failed query*")`).Exists() {
			s.Fatal(err)
		}
		s.want(s.api("GET /agents/"+agent, nil), members{"status": "paused"})
	}
}

func (s server) run(config object) gjson.Result {
	s.Helper()
	return s.ended(s.wake(s.hire(config)))
}

func (s server) log(run, stream string) (text string) {
	log, _ := s.try("GET /heartbeat-runs/"+run+"/log", nil)
	for line := range strings.Lines(log.Get("content").Str) {
		if gjson.Get(line, "stream").Str == stream {
			text += gjson.Get(line, "chunk").Str
		}
	}
	return text
}

// startDaemon starts a run whose command prints "pids", its own pid and a detached child's, and then does the rest.
func (s server) startDaemon(rest string) (run string, pids []int) {
	s.Helper()
	run = s.wake(s.hire(portable("setsid sleep 999 > /dev/null 2>&1 & echo pids $$ $!; "+rest, object{"graceSec": 1})))
	testbed.Until(s, "the command to start", func() bool {
		_, printed, _ := strings.Cut(s.log(run, "stdout"), "pids")
		pids = testbed.PIDs(printed)
		return len(pids) == 2
	})
	return run, pids
}

// want compares the members of a JSON value, by path.
func (s server) want(value gjson.Result, members map[string]string) {
	s.Helper()
	for path, want := range members {
		if got := value.Get(path).String(); got != want {
			s.Errorf("%s is %q, want %q (error: %s)", path, got, want, value.Get("error").Str)
		}
	}
}

func (s server) mentions(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is not in %.2000q", part, text)
		}
	}
}
