package host

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
)

// candidateOf reads "PATH VERSION TRAIT...", where the version "?" is unknown.
func candidateOf(text string, now time.Time) *candidate {
	words := strings.Fields(text)
	c := &candidate{}
	c.Path, c.Record.Type = words[0], "process"
	c.release, _ = version.NewSemver(words[1])
	for _, trait := range words[2:] {
		switch trait {
		case "up", "current":
			c.running, c.protocol = &instance{candidate: c}, 1
		case "fallback":
			c.fallback = true
		case "installed":
			c.Record.SHA256 = "sum"
		case "other":
			c.Record.Type = "other"
		case "starting":
			c.launchingSince = now
		case "slow":
			c.launchingSince = now.Add(-identifyWait)
		case "unfit":
			c.Problem = errors.New("unfit")
		case "failed-before":
			c.failure, c.failures, c.failedAt = errors.New("failed"), 1, now.Add(-time.Minute)
		case "failed-now":
			c.failure, c.failures, c.failedAt = errors.New("failed"), 1, now
		case "killed-late":
			c.failure, c.failures, c.failedAt = errors.New("killed"), 2, now.Add(time.Second)
		case "timed-out":
			c.failure, c.failures, c.failedAt = launch.SetupError("no handshake"), 1, now.Add(time.Second)
		case "failed-often":
			c.failure, c.failures, c.failedAt = errors.New("failed"), 9, now
		default:
			panic(trait)
		}
	}
	return c
}

func TestChoose(t *testing.T) {
	for _, test := range []struct{ name, pin, files, want string }{
		{"nothing there", "", "", "none"},
		{"only another type", "", "a 1.0.0 other up", "none"},
		{"the highest release", "", "a 1.9.0 up, b 1.10.0 up", "serve b"},
		{"a checksum breaks a tie", "", "a 1.0.0 up, b 1.0.0 installed up", "serve b"},
		{"the best is started first", "", "a 1.0.0 up, b 2.0.0", "launch b"},
		{"the old one serves meanwhile", "", "a 1.0.0 current, b 2.0.0", "serve a launch b"},
		{"a pin beats a higher release", "1.0.0", "a 1.0.0 up, b 2.0.0 current", "serve a"},
		{"a pin stops the current one at once", "1.0.0", "a 1.0.0, b 2.0.0 current", "launch a"},
		{"a pin is never ignored", "3.0.0", "a 1.0.0 current", "none"},
		{"an unfit file displaces nothing", "", "a 1.0.0 current, b 2.0.0 unfit", "serve a"},
		{"an overwritten file keeps serving", "", "a 2.0.0 current gone, a ? unfit, b 1.0.0 up", "serve a"},
		{"until a higher release comes", "", "a 2.0.0 current gone, a ? unfit, b 3.0.0 up", "serve b"},
		{"a deleted file does not", "", "a 2.0.0 current gone, b 1.0.0 up", "serve b"},
		{"a first run waits for an unknown file", "", "a 1.0.0 up, b ? starting", "wait"},
		{"but not for long", "", "a 1.0.0 up, b ? slow", "serve a"},
		{"unless there is no other", "", "b ? slow", "wait"},
		{"the directory beats the fallback", "", "a 1.0.0 up, b 2.0.0 fallback up", "serve a"},
		{"a fallback is started last", "", "a ? unfit, b ? fallback", "launch b"},
		{"not while a file is identified", "", "a ? starting, b ? fallback", "wait"},
		{"an unfit fallback is not waited for", "", "b ? fallback unfit", "none"},
		{"an earlier failure is retried", "", "a ? failed-before", "launch a"},
		{"an unknown file only once", "", "a ? failed-now", "none"},
		{"a known one again", "", "a 1.0.0 failed-now", "launch a"},
		{"also on a slow machine", "", "a 1.0.0 killed-late", "launch a"},
		{"but not for another timeout", "", "a 1.0.0 timed-out", "none"},
		{"nor after a long backoff", "", "a 1.0.0 failed-often", "none"},
	} {
		now := time.Now()
		s := situation{adapterType: "process", waitingSince: now, now: now}
		s.pin, _ = version.NewSemver(test.pin)
		for file := range strings.FieldsFuncSeq(test.files, func(r rune) bool { return r == ',' }) {
			file, gone := strings.CutSuffix(file, " gone")
			c := candidateOf(file, now)
			if strings.Contains(file, "current") {
				s.current = c.running
			}
			if !gone {
				s.candidates = append(s.candidates, c)
			}
		}
		if got := choose(s).String(); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func (c choice) String() string {
	var words []string
	if c.serve != nil {
		words = append(words, "serve", c.serve.candidate.Path)
	}
	for _, file := range c.launch {
		words = append(words, "launch", file.Path)
	}
	switch {
	case c.noneWorks:
		words = append(words, "none")
	case len(words) == 0:
		return "wait"
	}
	return strings.Join(words, " ")
}

func TestUnknownTypeIsForgotten(t *testing.T) {
	h, err := New(Options{Dir: t.TempDir(), FallbackDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	if _, err := h.Adapter("misspelt").Describe(t.Context()); !errors.Is(err, ErrUnavailable) {
		t.Errorf("the error is %v", err)
	}
	if polled := h.fleet.typesInUse(); len(polled) > 0 {
		t.Errorf("the directory is still polled for %v", polled)
	}
}
