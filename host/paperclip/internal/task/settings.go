package task

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var configurableWakes = []wakeKind{wakeTask, wakeComment, wakeTimer, wakeManual}

// settings are the keys of a config that this package acts on, whichever adapter it is for.
type settings struct {
	// runOn is nil for every wake.
	runOn                                  []wakeKind
	safeToRepeat, closeOnSuccess, survives bool
	timeout                                time.Duration
}

func readSettings(config []byte) (s settings, err error) {
	values := gjson.GetManyBytes(config, "runOn", "timeoutSec", "safeToRepeat", "closeIssueOnSuccess", "surviveRestart")
	for i, setting := range []*bool{&s.safeToRepeat, &s.closeOnSuccess, &s.survives} {
		text := values[2+i].String()
		if *setting = text == "true"; !*setting && text != "false" && text != "" {
			return s, fmt.Errorf("%s is %.40s, but must be true or false", []string{"safeToRepeat", "closeIssueOnSuccess", "surviveRestart"}[i], values[2+i].Raw)
		}
	}
	const longestSec = 1e9
	seconds, err := strconv.ParseFloat(cmp.Or(strings.TrimSpace(values[1].String()), "0"), 64)
	if err != nil || !(seconds >= 0) {
		return s, fmt.Errorf("timeoutSec is %.40s, but must be a number of seconds, 0 or more", values[1].Raw)
	}
	if s.timeout = time.Duration(math.Ceil(min(seconds, longestSec) * float64(time.Second))); s.survives && s.timeout == 0 {
		return s, errors.New("surviveRestart needs timeoutSec, so that a run that nobody watches ends")
	}
	if values[0].IsArray() {
		s.runOn = []wakeKind{}
	}
	for _, item := range values[0].Array() {
		for name := range strings.FieldsSeq(strings.ReplaceAll(item.String(), ",", " ")) {
			if !slices.Contains(configurableWakes, wakeKind(name)) {
				return s, fmt.Errorf("runOn has %.40q, but takes only task, comment, timer and manual", name)
			}
			s.runOn = append(s.runOn, wakeKind(name))
		}
	}
	return s, nil
}

// reasonToSkip returns a sentence for the task, or nothing if the command is to run.
func (s settings) reasonToSkip(w wake) string {
	switch {
	case s.runOn == nil, w.kind == wakeAwaited, slices.Contains(s.runOn, w.kind):
		return ""
	case w.reason == reasonRetry && s.safeToRepeat: // The first attempt asked for it, whatever woke that.
		return ""
	default:
		return fmt.Sprintf("Nothing was run: this was a %s wake, and the agent's runOn is %v.", w.kind, s.runOn)
	}
}

// SurvivesRestart reports whether a config's runs go on when Paperclip dies.
func SurvivesRestart(config []byte) bool {
	return gjson.GetBytes(config, "surviveRestart").String() == "true"
}
