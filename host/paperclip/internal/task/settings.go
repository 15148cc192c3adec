package task

import (
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// settings are the keys of a config that this package acts on, whichever adapter it is for.
type settings struct {
	// runOn is nil for every wake.
	runOn                                  []wakeKind
	safeToRepeat, closeOnSuccess, survives bool
	timeout                                time.Duration
}

func readSettings(config []byte) (s settings, err error) {
	task, err := agentconfig.ReadTask(config)
	s = settings{safeToRepeat: task.SafeToRepeat, closeOnSuccess: task.CloseOnSuccess != nil && *task.CloseOnSuccess, survives: task.SurviveRestart, timeout: task.Timeout}
	if task.RunOn != nil {
		s.runOn = []wakeKind{}
	}
	for _, wake := range task.RunOn {
		s.runOn = append(s.runOn, wakeKind(wake))
	}
	return s, err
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
