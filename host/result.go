package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// complete adds to a plugin's result what the host knows, and an adapter need not report.
func complete(result shared.Result, version string, elapsed time.Duration) shared.Result {
	result.AdapterVersion = cmp.Or(result.AdapterVersion, version)
	if !result.NotStarted {
		result.Duration = cmp.Or(result.Duration, elapsed)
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
