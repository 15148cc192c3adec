//go:build e2e && linux

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

var (
	scenarioCount = flag.Int("scenarios", 24, "how many scenarios to run")
	scenarioSeed  = flag.Uint64("scenarios.seed", 1, "which ones, and which calls fail")
	scenarioOnly  = flag.String("scenarios.only", "", `what their names must contain, such as "reassign delivering"`)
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

func (c scenario) isPossible() bool {
	asks := c.ending == "question" || c.ending == "text" || c.ending == "review"
	switch {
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
	for _, ending := range slices.Sorted(maps.Keys(endings)) {
		for _, action := range []string{"comment", "cancel", "reassign", "move", "accept", "reject"} {
			for _, moment := range []string{"queued", "running", "delivering", "retry", "waiting", "finished", "restart"} {
				all = append(all, scenario{ending, action, moment, true}, scenario{ending, action, moment, false})
			}
		}
	}
	return slices.DeleteFunc(all,
		func(c scenario) bool { return !c.isPossible() || !strings.Contains(c.String(), *scenarioOnly) })
}

func TestScenarios(t *testing.T) {
	random := rand.New(rand.NewPCG(*scenarioSeed, 0))
	all := allScenarios()
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	between := &proxy{random: random}
	s := between.failsFor(ownServer(t, "authenticated", between.install))
	s.manage(testbed.Binaries(t, "1.0.0"), "paperclip", "install")

	const atOnce = 12
	var plain, restarted, started sync.WaitGroup
	turns, isBack := make(chan struct{}, atOnce), make(chan struct{})
	var later []func()
	for i := range *scenarioCount {
		c := all[i%len(all)]
		name := fmt.Sprint(i, " ", c)
		play := func(restart func()) {
			t.Run(name, func(t *testing.T) {
				turns <- struct{}{}
				defer func() { <-turns }()
				newPlay(s.in(t), c, i, between).perform(restart)
			})
		}
		if c.moment != "restart" {
			plain.Go(func() { play(nil) })
			continue
		}
		later = append(later, func() {
			isRunning := sync.OnceFunc(started.Done)
			defer isRunning()
			play(func() {
				<-turns
				isRunning()
				<-isBack
				turns <- struct{}{}
			})
		})
	}
	plain.Wait()
	started.Add(len(later))
	for _, play := range later {
		restarted.Go(play)
	}
	started.Wait()
	s.stop(syscall.SIGTERM)
	s.start("authenticated")
	close(isBack)
	restarted.Wait()
}
