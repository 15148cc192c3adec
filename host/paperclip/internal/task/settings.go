package task

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

var configurableWakes = []wakeKind{wakeTask, wakeComment, wakeTimer, wakeManual}

// settings are the keys of a config that this package acts on, whichever adapter it is for.
type settings struct {
	// runOn is nil for every wake.
	runOn                        []wakeKind
	safeToRepeat, closeOnSuccess bool
}

func readSettings(config []byte) (s settings, err error) {
	values := gjson.GetManyBytes(config, "runOn", "safeToRepeat", "closeIssueOnSuccess")
	s.safeToRepeat, s.closeOnSuccess = values[1].String() == "true", values[2].String() == "true"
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
