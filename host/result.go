package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// complete adds to a plugin's result what the host knows, and what an older plugin has only in ResultJSON.
func complete(result shared.Result, version string, elapsed time.Duration) shared.Result {
	if result.AdapterVersion != "" {
		return result
	}
	result.AdapterVersion = version
	if !result.NotStarted {
		details := gjson.GetManyBytes(result.ResultJSON, "cpuSec", "peakMemoryMB")
		result.Duration = cmp.Or(result.Duration, elapsed)
		result.CPU = cmp.Or(result.CPU, time.Duration(details[0].Num*float64(time.Second)))
		result.PeakMemoryBytes = cmp.Or(result.PeakMemoryBytes, int64(details[1].Num*(1<<20)))
	}
	return result
}

// withCause ends a cancelled run's message with the cause of its context's end, which does not cross to the plugin.
func withCause(ctx context.Context, result shared.Result) shared.Result {
	cause := context.Cause(ctx)
	if result.ErrorCode == shared.CodeCancelled && cause != nil && cause != context.Canceled { //nolint:errorlint // A wrapping error says more.
		result.ErrorMessage = fmt.Sprintf("%s: %v.", strings.TrimSuffix(result.ErrorMessage, "."), cause)
	}
	return result
}

// ResultOf turns an error of Execute into a result, for a caller that must report one.
func ResultOf(err error) shared.Result {
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrClosed) {
		return shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The run could not start: %v", err))
	}
	result := shared.Refusal(shared.CodePluginLost, fmt.Sprintf("The plugin gave no result, so the run's outcome is unknown: %v", err))
	result.NotStarted = false
	return result
}
