//go:build linux

package host_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	soakRuns   = flag.Int("soak.runs", 150, "how many runs TestSoak does")
	soakPeak   = flag.Int("soak.peak", 20, "how many it has in flight at the peak")
	soakRounds = flag.Int("soak.rounds", 1, "how often it comes to rest, and reports its memory")
	soakSeed   = flag.Uint64("soak.seed", 1, "the seed of its choices")
)

// level is what the host and its helpers hold.
type level struct{ processes, descriptors, tempFiles, privateMB int }

// lazyDescriptors are those that a plugin opens at its first confined run: the watch on /etc, and the gateway.
const lazyDescriptors = 2

func privateKB(pid int) (kilobytes int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(rest, &kilobytes)
	return kilobytes
}

func measure() (l level) {
	kilobytes := 0
	for _, p := range append(testbed.Descendants(os.Getpid()), testbed.Process{PID: os.Getpid()}) {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
		l.processes++
		l.descriptors += len(open)
		kilobytes += privateKB(p.PID)
	}
	temp, _ := os.ReadDir(os.TempDir())
	l.tempFiles, l.privateMB = len(temp), kilobytes>>10
	return l
}

// memory says which processes have the private memory, and how much of the host's is in use.
func memory() string {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	plugins, helpers := 0, 0
	for _, p := range testbed.Descendants(os.Getpid()) {
		if p.Parent == os.Getpid() {
			plugins += privateKB(p.PID)
		} else {
			helpers += privateKB(p.PID)
		}
	}
	return fmt.Sprintf("host %.1f MiB (live heap %.1f), plugins %.1f, helpers %.1f",
		float64(privateKB(os.Getpid()))/1024, float64(stats.HeapAlloc)/(1<<20), float64(plugins)/1024, float64(helpers)/1024)
}

// soak is a host under load.
type soak struct {
	*kit
	servers
	mu           sync.Mutex
	outcomes     map[shared.ErrorCode]int
	disturbances map[string]int
	// inFlight has a channel for each run, which closes with its result.
	inFlight sync.Map
	// starts has, for each run, whether its result says that the command ran.
	starts []start
	done   atomic.Int64
}

type start byte

const (
	perhaps start = iota
	certainly
	never
)

// run calls beforeCancel if the kind is one to cancel.
func (s *soak) run(id int, kind soakKind, beforeCancel func()) {
	ended := make(chan struct{})
	s.inFlight.Store(id, ended)
	defer s.inFlight.Delete(id)
	defer close(ended)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	result := s.execute(ctx, s.request(id, kind), func(out string) {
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
		s.starts[id] = never
	case result.ErrorCode != shared.CodePluginLost && !result.TimedOut:
		s.starts[id] = certainly
	}
	if result.ErrorCode != kind.want && result.ErrorCode != shared.CodePluginLost {
		s.Errorf("run %d (%s) gave %q: %s", id, kind.line, result.ErrorCode, result.ErrorMessage)
	}
	if result.ErrorCode == "" && kind.isRight != nil && !kind.isRight(result) {
		s.Errorf("run %d (%s) gave %+v", id, kind.line, result)
	}
}

// disturb perhaps swaps the version, and then kills some supervisors or a plugin.
func (s *soak) disturb(random *rand.Rand) {
	if random.IntN(2) == 0 {
		s.must(s.Use(s.Context(), "process", []string{"1.0.0", "1.9.0"}[s.disturbances["swaps"]%2]))
		s.disturbances["swaps"]++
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
	s.disturbances[what] += len(killed)
	testbed.Until(s, "the victims to die", func() bool { return !testbed.AnyAlive(killed...) })
}

// peak has every command wait until all have started.
func (s *soak) peak() level {
	var all, runs sync.WaitGroup
	measured := make(chan struct{})
	defer runs.Wait()
	defer close(measured)
	all.Add(*soakPeak)
	for id := range *soakPeak {
		runs.Go(func() { s.run(id, cancelledKind, func() { all.Done(); <-measured }) })
	}
	all.Wait()
	return measure()
}

// load does runs until there have been so many. With random, it disturbs them.
func (s *soak) load(until int, random *rand.Rand) {
	var next atomic.Int64
	next.Store(s.done.Load())
	var runs sync.WaitGroup
	defer runs.Wait()
	for range *soakPeak {
		runs.Go(func() {
			for id := int(next.Add(1)) - 1; id < until; id = int(next.Add(1)) - 1 {
				s.run(id, soakKinds[rand.New(rand.NewPCG(*soakSeed, uint64(id))).IntN(len(soakKinds))], func() {})
			}
		})
	}
	for random != nil && int(s.done.Load()) < until {
		s.disturb(random)
		due := min(int(s.done.Load())+*soakPeak/4, until)
		testbed.Until(s, "more runs to end", func() bool { return int(s.done.Load()) >= due })
	}
}

// warmUp leaves the two supervisors that a plugin keeps.
func (s *soak) warmUp() {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	s.execute(ctx, s.shell("echo; exec sleep 999"), func(string) { s.serving(); cancel() })
}

// rest waits until everything is back at the level, and reports it.
func (s *soak) rest(before level) {
	s.warmUp()
	var now level
	defer func() { s.Logf("after %d runs: %+v; %s", s.done.Load(), now, memory()) }()
	testbed.Until(s, "everything to return to its starting level", func() bool {
		debug.FreeOSMemory()
		now = measure()
		return now.processes <= before.processes && now.descriptors <= before.descriptors+lazyDescriptors &&
			now.tempFiles == 0 &&
			// The race detector keeps its own memory for good.
			(testbed.HasRaceDetector() || now.privateMB <= before.privateMB+32)
	})
	// Nothing signals that a plugin and its supervisors have given their spare memory back.
	for last := math.MaxInt; *soakRounds > 1 && now.privateMB < last; now = measure() {
		last = now.privateMB
		time.Sleep(6 * time.Second)
	}
}

func TestSoak(t *testing.T) {
	s := &soak{
		kit:          withPlugin(t, host.Options{}),
		outcomes:     map[shared.ErrorCode]int{},
		disturbances: map[string]int{},
		starts:       make([]start, *soakRuns),
	}
	s.install("1.9.0")
	s.startServers()
	s.warmUp()
	before := measure()
	t.Logf("before: %+v; %s", before, memory())
	t.Logf("peak: %+v", s.peak())

	// A plugin that is killed or swapped out takes its memory along. So one serves the later rounds, undisturbed.
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	for round := range *soakRounds {
		if round >= (*soakRounds+1)/2 {
			random = nil
		}
		s.load(*soakRuns*(round+1) / *soakRounds, random)
		s.rest(before)
	}
	t.Logf("outcomes %v\ndisturbances %v", s.outcomes, s.disturbances)

	s.checkEachRanAtMostOnce()
	s.Close()
	if strays, _ := exec.Command("sh", "-c", `ls -l /proc/[0-9]*/cwd 2>/dev/null | grep -F "$0"`, s.work).
		Output(); len(strays) > 0 {
		t.Errorf("commands are left:\n%s", strays)
	}
}

func (s *soak) checkEachRanAtMostOnce() {
	log, err := os.ReadFile(s.work + "/ran")
	s.must(err)
	times := make([]int, len(s.starts))
	for _, id := range testbed.PIDs(string(log)) {
		times[id]++
	}
	for id, count := range times {
		if count > 1 || count == 0 && s.starts[id] == certainly || count > 0 && s.starts[id] == never {
			s.Errorf("run %d ran %d times, against what its result says", id, count)
		}
	}
}
