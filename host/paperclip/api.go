package paperclip

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	apiTimeout       = 30 * time.Second
	maxResponseBytes = 64 << 20
)

// api calls a Paperclip server.
type api struct {
	url, key string
	// runID is set when key is a run's token.
	runID string
}

// apiError is an answer other than success.
type apiError struct {
	call    string
	status  int
	message string
}

func (e *apiError) Error() string {
	return fmt.Sprintf("%s answered %d: %s", e.call, e.status, e.message)
}

// apiClient follows no redirect, which would turn a write into a read that seems to succeed.
var apiClient = &http.Client{
	Timeout:       apiTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// call sends body, if not nil, to the path made of the segments, and returns the JSON answer.
func (a api) call(ctx context.Context, method string, body any, segments ...string) (gjson.Result, error) {
	path := "/api"
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // Callers pass plain maps.
	}
	base := strings.TrimSuffix(strings.TrimRight(a.url, "/"), "/api")
	request, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(payload))
	if err != nil {
		return gjson.Result{}, err
	}
	request.Close = true // Calls are rare, and an idle connection would outlive them.
	request.Header.Set("Content-Type", "application/json")
	if a.key != "" {
		request.Header.Set("Authorization", "Bearer "+a.key)
	}
	if a.runID != "" {
		request.Header.Set("X-Paperclip-Run-Id", a.runID)
	}
	response, err := apiClient.Do(request)
	if err != nil {
		return gjson.Result{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	answer := gjson.ParseBytes(data)
	if response.StatusCode/100 != 2 {
		message := answer.Get("error").Str
		if message == "" {
			message = http.StatusText(response.StatusCode)
		}
		return answer, &apiError{method + " " + path, response.StatusCode, message}
	}
	return answer, err
}

// closeIssue marks the run's task done, as the run itself.
func closeIssue(ctx context.Context, in invocation) error {
	if in.AuthToken == "" {
		return errors.New("the run has no API token")
	}
	_, err := api{url: in.APIURL, key: in.AuthToken, runID: in.RunID}.call(ctx, http.MethodPatch, map[string]string{"status": "done"}, "issues", in.issueID)
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), in.AuthToken, "***"))
	}
	return nil
}
