//go:build targets && linux

package remote

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var (
	soakRuns = flag.Int("soak.runs", 0, "how many SSH runs TestSoak does")
	soakJobs = flag.Int("soak.jobs", 0, "how many Jobs TestManyJobs has at once")
)

func TestSoak(t *testing.T) {
	if *soakRuns == 0 {
		t.Skip("make soak runs this")
	}
	k := newKit(t, testbed.SSHMachine(t), "agent", object{"disconnectSec": 6})
	outage := func(length time.Duration) func() {
		return func() {
			defer k.machine.Cut(t)()
			time.Sleep(length)
		}
	}
	troubles := []func(){
		k.killCarriers, outage(time.Second), func() { k.killThere("[(]attach[)]") }, k.killPlugin,
		func() { k.killThere("sshd: agent") }, outage(5 * time.Second), func() { k.killThere(daemons) }, k.killCarriers,
		func() { k.killThere("seq 20000$") }, outage(15 * time.Second),
	}
	outcomes, slots, random, want := make([]outcome, *soakRuns), make(chan struct{}, 10), rand.New(rand.NewPCG(1, 0)),
		numbers(20000)
	var runs, troubling sync.WaitGroup
	for i := range outcomes {
		slots <- struct{}{}
		if i%50 == 25 {
			troubling.Wait()
			delay := time.Duration(random.IntN(100)) * time.Millisecond
			troubling.Go(func() {
				time.Sleep(delay)
				troubles[i/50%len(troubles)]()
			})
		}
		runs.Go(func() {
			outcomes[i] = k.run(k.shell(fmt.Sprintf("echo %d >> ~/starts; seq 20000", i)))
			<-slots
		})
	}
	runs.Wait()
	troubling.Wait()
	starts, codes := map[string]int{}, map[shared.ErrorCode]int{}
	for number := range strings.FieldsSeq(k.there("cat /home/agent/starts")) {
		starts[number]++
	}
	for i, o := range outcomes {
		codes[o.ErrorCode]++
		n, isWhole := starts[strconv.Itoa(i)], string(o.stdout) == want
		if n > 1 || o.NotStarted && n > 0 || o.ErrorCode == "" && (n != 1 || !isWhole) ||
			!strings.HasPrefix(want, string(o.stdout)) {
			t.Errorf("run %d started %d times, printed %d bytes and gave %q", i, n, len(o.stdout), o.ErrorMessage)
		}
	}
	t.Log(codes)
	if codes[""] < len(outcomes)/2 {
		t.Error("most runs must succeed")
	}
	k.Close()
	leavesNothing(t, k.machine, k.user)
}

func TestManyJobs(t *testing.T) {
	if *soakJobs == 0 {
		t.Skip("make soak runs this")
	}
	k, began := newKit(t, testbed.KubernetesMachine(t), ""), time.Now()
	var runs, starting sync.WaitGroup
	starting.Add(*soakJobs)
	for range *soakJobs {
		runs.Go(func() {
			started := sync.OnceFunc(starting.Done)
			defer started()
			k.prints(k.execute(t.Context(), k.shell("seq 20000; cat"), func() {
				started()
				starting.Wait()
			}), numbers(20000))
		})
	}
	starting.Wait()
	t.Log("all ran at once after", time.Since(began))
	runs.Wait()
	leavesNothing(t, k.machine, "")
}
