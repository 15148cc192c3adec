//go:build linux

package host_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	soakRuns = flag.Int("soak.runs", 200, "how many runs TestSoak does")
	soakPeak = flag.Int("soak.peak", 20, "how many it has in flight at the peak")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of its choices")
)

// soakKind is a run to mix in. Its line runs after the run's id has been logged.
type soakKind struct {
	line, keys string
	want       shared.ErrorCode
}

var cancelledKind = soakKind{"echo cancel me; exec sleep 999", "", shared.CodeCancelled}

var soakKinds = []soakKind{
	{"true", "", ""},
	{"(setsid sleep 999 &); echo done", "", ""},
	{"exit 3", "", shared.CodeExitNonzero},
	{"setsid sleep 999 & wait", `,"timeoutSec":0.2`, shared.CodeTimeout},
	cancelledKind,
	{"yes | head -c 1000000", "", ""},
	{"chmod u+r ran && ! ls /var/log", `,"sandbox":true,"limits":{"processes":8}`, ""},
	{`setsid sleep 999 & bash -c "read word < /dev/tcp/localhost/$PORT && ! read word < /dev/tcp/127.0.0.2/$PORT"`, `,"sandbox":{"network":["localhost:$PORT"]}`, ""},
	{`echo half > "$PAPERCLIP_PROGRESS_FILE"; echo $DB_PASS; echo '{"summary":"Loaded.","attachments":["report"]}' > "$PAPERCLIP_RESULT_FILE"`, `,"env":{"DB_PASS":"made-up-password"}`, ""},
	{"setsid sleep 999 & wait", `,"timeoutSec":0.2,"tty":true,"sandbox":{"network":"none"}`, shared.CodeTimeout},
}

// level is what the host and its helpers hold.
// lazyDescriptors are those that a plugin opens at its first confined run: the watch on /etc, and the gateway.
const lazyDescriptors = 2

type level struct{ processes, descriptors, tempFiles, privateMB int }

func measure(pids ...int) (l level) {
	for _, p := range testbed.Descendants(os.Getpid()) {
		pids = append(pids, p.PID)
	}
	for _, pid := range pids {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		var kilobytes int
		_, _ = fmt.Sscan(rest, &kilobytes)
		l = level{l.processes + 1, l.descriptors + len(open), 0, l.privateMB + kilobytes>>10}
	}
	temp, _ := os.ReadDir(os.TempDir())
	l.tempFiles = len(temp)
	return l
}

// soak is a host under load.
type soak struct {
	*kit
	// port is that of a server that says a word.
	port     string
	mu       sync.Mutex
	outcomes map[shared.ErrorCode]int
	// inFlight has a channel for each run, which closes with its result.
	inFlight sync.Map
	// mustHaveRun and cannotHaveRun hold run ids.
	mustHaveRun, cannotHaveRun []string
	done                       atomic.Int64
}

// run calls beforeCancel if the kind is one to cancel.
func (s *soak) run(id int, kind soakKind, beforeCancel func()) {
	ended := make(chan struct{})
	s.inFlight.Store(id, ended)
	defer s.inFlight.Delete(id)
	defer close(ended)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	command, _ := json.Marshal(fmt.Sprintf("echo %d >> ran; %s", id, kind.line))
	config := fmt.Appendf(nil, `{"command":%s,"shell":true,"graceSec":1%s}`, command, kind.keys)
	result := s.execute(ctx, shared.Request{Config: bytes.ReplaceAll(config, []byte("$PORT"), []byte(s.port)), BaseDir: s.work}, func(out string) {
		if strings.HasPrefix(out, "cancel") {
			beforeCancel()
			cancel()
		}
	})
	s.done.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[result.ErrorCode]++
	switch {
	case result.NotStarted:
		s.cannotHaveRun = append(s.cannotHaveRun, strconv.Itoa(id))
	case result.ErrorCode != shared.CodePluginLost && !result.TimedOut:
		s.mustHaveRun = append(s.mustHaveRun, strconv.Itoa(id))
	}
	if result.ErrorCode != kind.want && result.ErrorCode != shared.CodePluginLost {
		s.Errorf("run %d (%s) gave %q: %s", id, kind.line, result.ErrorCode, result.ErrorMessage)
	}
}

// disturb perhaps swaps the version, and then kills some supervisors or a plugin.
func (s *soak) disturb(random *rand.Rand, tally map[string]int) {
	if random.IntN(2) == 0 {
		s.must(s.Use(s.Context(), "process", []string{"1.0.0", "1.9.0"}[tally["swaps"]%2]))
		tally["swaps"]++
	}
	what, count := "supervisors killed", *soakPeak/20
	isVictim := func(p testbed.Process) bool { return strings.HasSuffix(p.Command, "(supervisor)") }
	if random.IntN(5) == 0 {
		what, count = "plugins killed", 1
		isVictim = func(p testbed.Process) bool { return p.Parent == os.Getpid() }
		// The promise covers one death for each run, so those that may have lost their supervisor end first.
		for _, ended := range maps.Collect(s.inFlight.Range) {
			<-ended.(chan struct{})
		}
	}
	victims := slices.DeleteFunc(testbed.Descendants(os.Getpid()), func(p testbed.Process) bool { return !isVictim(p) })
	var killed []int
	for _, i := range random.Perm(len(victims))[:min(count, len(victims))] {
		// Listing takes a while under load, and a pid may have been used again since.
		if now, _ := testbed.Find(victims[i].PID); now == victims[i] && syscall.Kill(now.PID, syscall.SIGKILL) == nil {
			killed = append(killed, now.PID)
		}
	}
	tally[what] += len(killed)
	testbed.Until(s, "the victims to die", func() bool { return !testbed.AnyAlive(killed...) })
}

func TestSoak(t *testing.T) {
	s := &soak{kit: withPlugin(t, host.Options{}), outcomes: map[shared.ErrorCode]int{}}
	s.install("1.9.0")
	s.must(os.WriteFile(s.work+"/report", []byte("rows\n"), 0o644))
	s.port = serveLoopback(t, func(conn net.Conn) { _, _ = conn.Write([]byte("word\n")) })
	// Two runs at once leave the two supervisors that a plugin keeps warm.
	warmUp := func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		s.execute(ctx, s.shell("echo; exec sleep 999"), func(string) { s.serving(); cancel() })
	}
	warmUp()
	before := measure(os.Getpid())

	// The peak: every command waits until all have started.
	var all, runs sync.WaitGroup
	measured := make(chan struct{})
	all.Add(*soakPeak)
	for id := range *soakPeak {
		runs.Go(func() { s.run(id, cancelledKind, func() { all.Done(); <-measured }) })
	}
	all.Wait()
	peak := measure(os.Getpid())
	close(measured)
	runs.Wait()

	var next atomic.Int64
	next.Store(int64(*soakPeak))
	for range *soakPeak {
		runs.Go(func() {
			for id := int(next.Add(1)) - 1; id < *soakRuns; id = int(next.Add(1)) - 1 {
				s.run(id, soakKinds[rand.New(rand.NewPCG(*soakSeed, uint64(id))).IntN(len(soakKinds))], func() {})
			}
		})
	}
	disturbances := map[string]int{}
	for random := rand.New(rand.NewPCG(*soakSeed, 0)); int(s.done.Load()) < *soakRuns; {
		s.disturb(random, disturbances)
		due := min(int(s.done.Load())+*soakPeak/4, *soakRuns)
		testbed.Until(t, "more runs to end", func() bool { return int(s.done.Load()) >= due })
	}
	runs.Wait()

	s.checkEachRanAtMostOnce()
	var after level
	defer func() {
		t.Logf("outcomes %v\ndisturbances %v\nbefore %+v\npeak   %+v\nafter  %+v", s.outcomes, disturbances, before, peak, after)
	}()
	warmUp()
	testbed.Until(t, "everything to return to its starting level", func() bool {
		after = measure(os.Getpid())
		debug.FreeOSMemory()
		return after.processes <= before.processes && after.descriptors <= before.descriptors+lazyDescriptors && after.tempFiles == 0 &&
			// The race detector keeps its own memory for good.
			(testbed.HasRaceDetector() || after.privateMB <= before.privateMB+32)
	})
	s.Close()
	if strays, _ := exec.Command("sh", "-c", `ls -l /proc/[0-9]*/cwd 2>/dev/null | grep -F "$0"`, s.work).Output(); len(strays) > 0 {
		t.Errorf("commands are left:\n%s", strays)
	}
}

func (s *soak) checkEachRanAtMostOnce() {
	log, err := os.ReadFile(s.work + "/ran")
	s.must(err)
	times := map[string]int{}
	for id := range strings.FieldsSeq(string(log)) {
		if times[id]++; times[id] > 1 {
			s.Errorf("run %s ran twice", id)
		}
	}
	if slices.ContainsFunc(s.mustHaveRun, func(id string) bool { return times[id] == 0 }) ||
		slices.ContainsFunc(s.cannotHaveRun, func(id string) bool { return times[id] > 0 }) {
		s.Error("a result is wrong about whether its command ran")
	}
}
