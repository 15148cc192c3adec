//go:build e2e && linux

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

var (
	scenarioCount = flag.Int("scenarios", 24, "how many scenarios to run")
	scenarioSeed  = flag.Uint64("scenarios.seed", 1, "which ones, and which calls fail")
	scenarioOnly  = flag.String("scenarios.only", "", `a pattern for their names, such as "reassign delivering"`)
)

// scenario is a job's ending, and what a person does at what moment.
type scenario struct {
	ending, action, moment string
	// hasKeys is true for the keys that the manual recommends, and false for as few as will do.
	hasKeys bool
}

// endings are what a job's first run adds to its result, and its exit status.
var endings = map[string]string{
	"success":  ``,
	"failure":  `,"errorMessage":"The ledger is locked."`,
	"tempfail": `,"errorMessage":"The ledger is locked.","errorFamily":"transient_upstream"`,
	"invalid":  `,"subtasks":[{"title":""}]`,
	"question": `,"question":{"prompt":"Go on?","choices":[{"key":"yes"}]}`,
	"text":     `,"question":{"prompt":"Go on?"}`,
	"continue": `,"onSubtaskFailure":"continue","subtasks":[{"title":"One","assigneeAgentId":"HELPER","params":{"status":3}},{"title":"Two","assigneeAgentId":"HELPER"}]`,
	"review":   `,"taskStatus":"in_review"`,
	"subtasks": `,"subtasks":[{"title":"One","assigneeAgentId":"HELPER"},{"title":"Two","assigneeAgentId":"HELPER"}]`,
}

func (c scenario) String() string {
	return fmt.Sprint(c.ending, " ", c.action, " ", c.moment, " ", c.hasKeys)
}

func (c scenario) delegates() bool { return c.ending == "subtasks" || c.ending == "continue" }

// disturbances are the actions for which Paperclip sends no wake, or a wrong one, each with the moments that it has.
var disturbances = map[string][]string{
	"pause": {"running", "waiting"}, "cancel run": {"running", "waiting"}, "fire again": {"running", "waiting"},
	"hide": {"waiting"}, "delete": {"waiting"}, "lose record": {"waiting"}, "damage record": {"waiting"},
	"nothing": {"full disk"},
}

func (c scenario) isPossible() bool {
	asks := c.ending == "question" || c.ending == "text" || c.ending == "review"
	switch {
	case disturbances[c.action] != nil:
		return slices.Contains(disturbances[c.action], c.moment) &&
			(c.moment != "waiting" || c.delegates() || asks && c.action == "fire again")
	case c.moment == "full disk":
		return false
	case c.action == "accept", c.action == "reject":
		return c.moment == "waiting" && asks && (c.action == "accept" || c.ending == "review")
	case c.action == "comment" && !c.hasKeys: // Then a comment is a person's word to run.
		return false
	case c.moment == "retry":
		return c.ending == "tempfail"
	case c.moment == "waiting":
		return asks || c.delegates()
	default:
		return c.moment != "finished" || !asks
	}
}

func allScenarios() (all []scenario) {
	actions := append([]string{"comment", "cancel", "reassign", "move", "accept", "reject"},
		slices.Sorted(maps.Keys(disturbances))...)
	moments := []string{"queued", "running", "delivering", "retry", "waiting", "finished", "restart", "full disk"}
	for _, ending := range slices.Sorted(maps.Keys(endings)) {
		for _, action := range actions {
			for _, moment := range moments {
				all = append(all, scenario{ending, action, moment, true}, scenario{ending, action, moment, false})
			}
		}
	}
	only := regexp.MustCompile(*scenarioOnly)
	return slices.DeleteFunc(all, func(c scenario) bool { return !c.isPossible() || !only.MatchString(c.String()) })
}

func TestScenarios(t *testing.T) {
	random := rand.New(rand.NewPCG(*scenarioSeed, 0))
	all := allScenarios()
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	between := &proxy{random: random}
	s := between.failsFor(ownServer(t, "authenticated", between.install))
	s.manage(testbed.Binaries(t, "1.0.0"), "paperclip", "install")

	turns := make(chan struct{}, 12)
	// together plays the scenarios of a moment that befalls the whole server. It comes when all their jobs run.
	together := func(moment string, befall func()) {
		var started, ended sync.WaitGroup
		hasBefallen := make(chan struct{})
		for i := range *scenarioCount {
			c := all[i%len(all)]
			if c.moment != moment && (moment != "" || c.moment == "restart" || c.moment == "full disk") {
				continue
			}
			started.Add(1)
			ended.Go(func() {
				isRunning := sync.OnceFunc(started.Done)
				defer isRunning()
				t.Run(fmt.Sprint(i, " ", c), func(t *testing.T) {
					turns <- struct{}{}
					defer func() { <-turns }()
					newPlay(s.in(t), c, i, between).perform(func() {
						<-turns
						isRunning()
						<-hasBefallen
						turns <- struct{}{}
					})
				})
			})
		}
		started.Wait()
		befall()
		close(hasBefallen)
		ended.Wait()
	}
	together("", func() {})
	together("full disk", s.endJobsOnAFullDisk)
	together("restart", func() {
		s.stop(syscall.SIGTERM)
		s.start("authenticated")
	})
}

// endJobsOnAFullDisk lets the jobs that run now end while the host can write no byte to any file.
func (s server) endJobsOnAFullDisk() {
	var running []string
	for _, run := range s.api("GET /companies/:company/live-runs", nil).Array() {
		running = append(running, run.Get("id").Str)
	}
	limit := func(bytes string) {
		for _, pid := range s.helpers(" serve") {
			s.must(s.command("prlimit", "--pid", strconv.Itoa(pid), "--fsize="+bytes+":").Run())
		}
	}
	limit("0")
	defer limit("unlimited")
	dirs, _ := filepath.Glob(s.path("jobs/*-full-disk"))
	for _, dir := range dirs {
		s.must(os.WriteFile(dir+"/go", nil, 0o644))
	}
	for _, run := range running {
		s.ended(run)
	}
}
