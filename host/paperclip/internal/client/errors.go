package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

const firstPause, longestPause = 100 * time.Millisecond, 2 * time.Second

// ErrUnexpected is a success whose body is not what Paperclip sends.
var ErrUnexpected = errors.New("is not Paperclip's JSON")

// Error is an answer other than success.
type Error struct {
	Status              int
	call, code, message string
	retryAfter          time.Duration
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s answered %d: %s", e.call, e.Status, e.message)
}

func refusalOf(call string, response *http.Response) *Error {
	const maxBytes = 64 << 10
	data, _ := io.ReadAll(io.LimitReader(response.Body, maxBytes)) // The status says enough.
	answer := gjson.ParseBytes(data)
	message := cmp.Or(answer.Get("error").Str, http.StatusText(response.StatusCode))
	if detail := answer.Get("details.0"); detail.Get("message").Exists() {
		message += fmt.Sprintf(" (%s: %s)", detail.Get("path|@reverse|0"), detail.Get("message"))
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return &Error{
		Status:     response.StatusCode,
		call:       call,
		message:    message,
		code:       cmp.Or(answer.Get("code").Str, answer.Get("details.code").Str),
		retryAfter: time.Duration(seconds) * time.Second,
	}
}

// StatusOf returns the HTTP status of an error, or 0 if the server did not answer.
func StatusOf(err error) int {
	if refusal, answered := errors.AsType[*Error](err); answered {
		return refusal.Status
	}
	return 0
}

type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// Transient marks an error as one that a later attempt may not meet.
func Transient(err error) error { return transient{err} }

// IsTransient reports whether the same call could succeed later.
func IsTransient(err error) bool {
	if refusal, answered := errors.AsType[*Error](err); answered {
		// A run that has used up its writes to other tasks gets no more.
		isBusy := refusal.Status == http.StatusTooManyRequests && refusal.code != "cross_issue_influence_cap_exceeded"
		return isBusy || refusal.Status == http.StatusRequestTimeout || refusal.Status >= http.StatusInternalServerError
	}
	return errors.As(err, new(transient))
}

// Retry makes attempts until one succeeds or fails for good, or ctx ends. It returns the last error that says why.
// 403 and 409 count as transient for conflictTime, because Paperclip answers so while a task or a run changes hands.
func Retry(ctx context.Context, conflictTime time.Duration, attempt func() error) error {
	var last error
	var firstConflict time.Time
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			break
		}
		isConflict := StatusOf(err) == http.StatusForbidden || StatusOf(err) == http.StatusConflict
		if isConflict && firstConflict.IsZero() {
			firstConflict = time.Now()
		}
		if !IsTransient(err) && (!isConflict || time.Since(firstConflict) >= conflictTime) {
			return err
		}
		last = err
		wait := pause
		if refusal, answered := errors.AsType[*Error](err); answered {
			wait = max(wait, refusal.retryAfter)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return cmp.Or(last, Transient(context.Cause(ctx)))
}
