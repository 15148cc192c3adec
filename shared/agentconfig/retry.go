package agentconfig

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Retry says how often a task is tried, and for which failures. Its JSON form is stored with a run.
type Retry struct {
	// Attempts counts the first one too.
	Attempts int `json:"attempts"`
	// Delay comes before the second attempt.
	Delay time.Duration `json:"delay"`
	// On are the error codes that are retried besides those that ask for it.
	On []shared.ErrorCode `json:"on,omitempty"`
}

// DelayAfter returns the pause after so many retries. It doubles with each, up to a day.
func (r Retry) DelayAfter(retries int) time.Duration {
	const longest = 24 * time.Hour
	return time.Duration(min(math.Ldexp(float64(r.Delay), retries), float64(max(longest, r.Delay))))
}

var retriableCodes = []shared.ErrorCode{
	shared.CodeTimeout, shared.CodeIdleTimeout, shared.CodeExitNonzero, shared.CodeKilledBySignal,
	shared.CodeReportedFailure, shared.CodeLimitExceeded, shared.CodeInvalidResult, shared.CodeSpawnFailed,
	shared.CodePluginLost, shared.CodeTargetUnavailable, shared.CodeTargetLost,
}

func readRetry(t *Task, value gjson.Result) (wanted string) {
	const object, mostAttempts = `an object such as {"attempts": 5, "delaySec": 60, "on": ["timeout"]}`, 100
	if value.Type == gjson.String && gjson.Valid(value.Str) { // A form gives text.
		value = gjson.Parse(value.Str)
	}
	if !value.IsObject() {
		return object
	}
	retry := Retry{Attempts: 3, Delay: 30 * time.Second}
	for name, member := range value.ForEach {
		key := Spelling(name.Str, []string{"attempts", "delaySec", "on"})
		switch key {
		case "attempts":
			retry.Attempts, _ = strconv.Atoi(strings.TrimSpace(member.String()))
			if retry.Attempts < 1 || retry.Attempts > mostAttempts {
				wanted = fmt.Sprint("a whole number from 1 to ", mostAttempts)
			}
		case "delaySec":
			retry.Delay, wanted = readSeconds(member)
		case "on":
			retry.On, wanted = readNames(member, retriableCodes...)
		default:
			return object
		}
		if wanted != "" {
			return fmt.Sprintf("an object whose %s is %s", key, wanted)
		}
	}
	t.Retry = &retry
	return ""
}
