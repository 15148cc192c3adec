package runs

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
)

func TestJournalOfFormatVersion1(t *testing.T) {
	dir := runsDir(t.TempDir())
	const line = `{"v":1,"host":"7-a","number":2,"id":"r","adapterType":"process","state":"delivering","agentName":"ETL","hostPid":7,` +
		`"startedAt":"2030-01-01T00:00:00Z","endedAt":"2030-01-01T02:00:00Z","cpuSec":1.5,"exitCode":0,"delivery":"pending","output":[{"stderr":true,"data":"aGk="}]}`
	if err := os.WriteFile(dir.path(oldJournalName), []byte(line), 0o600); err != nil {
		t.Fatal(err)
	}
	r := (&Registry{dir: dir}).recent()[key{"7-a", 2}]
	if got := fmt.Sprintln(r.ID, r.State, r.AgentName, r.CPUSec, r.EndedAt.Sub(r.StartedAt), r.Delivery,
		r.Output); got != "r ended ETL 1.5 2h0m0s failed [{true [104 105] 0}]\n" {
		t.Errorf("the record reads %s", got)
	}
}

func TestJournalIsBoundedAndKeepsTheNewest(t *testing.T) {
	r := New(adapterdir.Dir(t.TempDir()), hclog.NewNullLogger())
	defer r.Close()
	const count = 400
	for number := range count {
		r.journal.add(record{Version: formatVersion, Number: number, Output: []chunk{{Data: make([]byte, 16<<10)}}})
	}
	r.journal.flush()
	kept := readJournal(r.dir)
	if _, hasNewest := kept[key{Number: count - 1}]; !hasNewest || len(kept) > count/2 {
		t.Errorf("%d records are kept, the newest among them: %v", len(kept), hasNewest)
	}
}

func TestOutputIsTheEndOfEachStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var o output
		var all []byte
		isStderr := func(b byte) bool { return b%3 == 0 }
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 3000, 70_000}), 0, 12).Draw(t, "sizes") {
			data := bytes.Repeat([]byte{byte(i)}, size)
			o.add(isStderr(byte(i)), data)
			all = append(all, data...)
		}
		position, most := rapid.IntRange(0, len(all)).Draw(t, "position"),
			rapid.SampledFrom([]int{2000, keptOutputBytes}).Draw(t, "most")
		chunks, skipped := o.since(int64(position), int64(most))
		var got []byte
		for _, c := range chunks {
			got = append(got, c.Data...)
		}
		if !slices.IsSorted(got) || len(got)+int(skipped) != len(all)-position ||
			max(o.stdout.kept, o.stderr.kept) > 3*keptOutputBytes {
			t.Fatalf("got %d bytes and missed %d, of %d", len(got), skipped, len(all)-position)
		}
		for _, isOther := range []func(byte) bool{isStderr, func(b byte) bool { return !isStderr(b) }} {
			written := slices.DeleteFunc(slices.Clone(all[position:]), isOther)
			if kept := slices.DeleteFunc(slices.Clone(got), isOther); !bytes.Equal(kept, written[max(0, len(written)-most):]) {
				t.Fatalf("a stream has %d bytes of %d", len(kept), len(written))
			}
		}
	})
}

func TestLastSuccessOutlastsRotation(t *testing.T) {
	j := journal{dir: runsDir(t.TempDir()), ready: func() bool { return true }}
	succeededAt := time.Date(2030, 1, 8, 0, 0, 0, 0, time.UTC)
	j.add(record{Version: formatVersion, Run: Run{AgentID: "a", AgentName: "Loader", State: Ended, EndedAt: succeededAt}})
	for number := 1; number <= 40; number++ {
		failure := Run{
			AgentID:   "a",
			State:     Ended,
			EndedAt:   succeededAt.Add(time.Hour),
			ErrorCode: "timeout",
			Command:   strings.Repeat("x", rotateBytes/8),
		}
		j.flush()
		j.add(record{Version: formatVersion, Number: number, Run: failure})
	}
	j.flush()
	_, isKept := readJournal(j.dir)[key{}]
	if got := Outcomes(string(j.dir))["a"]; isKept ||
		got != (AgentOutcomes{"Loader", succeededAt, succeededAt.Add(time.Hour)}) {
		t.Errorf("the journal has the success: %v; the outcomes are %v", isKept, got)
	}
}
