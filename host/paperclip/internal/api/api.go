// Package api calls a Paperclip server. Every call has a deadline.
package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	defaultTimeout   = 30 * time.Second
	maxResponseBytes = 64 << 20
	// slowestUpload, in bytes a second, extends the deadline of a large request.
	slowestUpload = 256 << 10
)

// retryPauses come between the attempts of a client that retries.
var retryPauses = []time.Duration{250 * time.Millisecond, time.Second}

// Client is a server, and who calls it.
type Client struct {
	URL, Key string
	// RunID is set when Key is a run's token.
	RunID string
	// Timeout bounds each attempt. 0 means 30 seconds.
	Timeout time.Duration
	// Retries makes further attempts after a passing failure, where that cannot double a call's effect.
	Retries bool
	// Persist, unless nil, is asked for each attempt after those. It pauses, and reports whether to make it.
	Persist func(context.Context) bool
}

// Error is an answer other than success.
type Error struct {
	call    string
	Status  int
	message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s answered %d: %s", e.call, e.Status, e.message)
}

// StatusOf returns the HTTP status of an error, or 0 if the server did not answer.
func StatusOf(err error) int {
	if refusal, answered := errors.AsType[*Error](err); answered {
		return refusal.Status
	}
	return 0
}

// IsTransient reports whether the same call could succeed later.
func IsTransient(err error) bool {
	status := StatusOf(err)
	return err != nil && (status == 0 || status >= http.StatusInternalServerError || status == http.StatusTooManyRequests)
}

// IsUnreachable reports whether no connection was made, so that the call cannot have had an effect.
func IsUnreachable(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

// isBeingLost recognises how Paperclip refuses a lost run, without effect: at the moment when it marks the run so, and
// until it has put a hold on the run's task.
func isBeingLost(err error) bool {
	refusal, answered := errors.AsType[*Error](err)
	return answered && (refusal.Status == http.StatusForbidden && strings.Contains(refusal.message, "this agent's active run") ||
		refusal.Status == http.StatusConflict && strings.Contains(refusal.message, "ownership conflict"))
}

// httpClient follows no redirect, which would turn a write into a read that seems to succeed.
var httpClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// request is one call.
type request struct {
	method, path, contentType string
	body                      []byte
	// repeatable is true when doing it twice has the effect of doing it once.
	repeatable bool
}

func pathOf(segments []string) string {
	path := "/api"
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

// Call sends body, if not nil, to the path made of the segments, and returns the JSON answer.
func (c Client) Call(ctx context.Context, method string, body any, segments ...string) (gjson.Result, error) {
	r := request{method: method, path: pathOf(segments), contentType: "application/json"}
	if body != nil {
		r.body, _ = json.Marshal(body) // Callers pass plain values.
	}
	r.repeatable = method != http.MethodPost || gjson.GetBytes(r.body, "idempotencyKey").Exists()
	return c.send(ctx, r)
}

// List gets up to limit rows.
func (c Client) List(ctx context.Context, limit int, segments ...string) (gjson.Result, error) {
	return c.send(ctx, request{method: http.MethodGet, path: fmt.Sprint(pathOf(segments), "?limit=", limit), repeatable: true})
}

// Upload posts a file as the form field "file".
func (c Client) Upload(ctx context.Context, name, contentType string, data []byte, segments ...string) error {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	// FormatMediaType encodes what would otherwise end the header, and gives nothing for a type that is none.
	part, _ := form.CreatePart(textproto.MIMEHeader{
		"Content-Disposition": {mime.FormatMediaType("form-data", map[string]string{"name": "file", "filename": name})},
		"Content-Type":        {cmp.Or(mime.FormatMediaType(contentType, nil), "application/octet-stream")},
	})
	_, _ = part.Write(data) // A buffer takes everything.
	_ = form.Close()
	_, err := c.send(ctx, request{method: http.MethodPost, path: pathOf(segments), contentType: form.FormDataContentType(), body: body.Bytes()})
	return err
}

func (c Client) send(ctx context.Context, r request) (gjson.Result, error) {
	answer, err := c.attempt(ctx, r)
	mayRepeat := func() bool { return c.Retries && IsTransient(err) && (r.repeatable || IsUnreachable(err)) }
	for _, pause := range retryPauses {
		// A server that let one deadline pass is not given another.
		if !mayRepeat() || errors.Is(err, context.DeadlineExceeded) {
			break
		}
		select {
		case <-time.After(pause):
			answer, err = c.attempt(ctx, r)
		case <-ctx.Done():
			return answer, err
		}
	}
	for c.Persist != nil && (mayRepeat() || isBeingLost(err)) && c.Persist(ctx) {
		answer, err = c.attempt(ctx, r)
	}
	return answer, err
}

func (c Client) attempt(ctx context.Context, r request) (gjson.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, defaultTimeout)+time.Duration(len(r.body)/slowestUpload)*time.Second)
	defer cancel()
	base := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/api")
	request, err := http.NewRequestWithContext(ctx, r.method, base+r.path, bytes.NewReader(r.body))
	if err != nil {
		return gjson.Result{}, err
	}
	request.Close = true // Calls are rare, and an idle connection would outlive them.
	for name, value := range map[string]string{"Content-Type": r.contentType, "X-Paperclip-Run-Id": c.RunID} {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return gjson.Result{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	answer := gjson.ParseBytes(data)
	if response.StatusCode/100 != 2 {
		message := cmp.Or(answer.Get("error").Str, http.StatusText(response.StatusCode))
		if detail := answer.Get("details.0"); detail.Get("message").Exists() {
			message += fmt.Sprintf(" (%s: %s)", detail.Get("path|@reverse|0"), detail.Get("message"))
		}
		return answer, &Error{r.method + " " + r.path, response.StatusCode, message}
	}
	return answer, err
}
