// Package api calls a Paperclip server.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	timeout          = 30 * time.Second
	maxResponseBytes = 64 << 20
)

// Client is a server, and who calls it.
type Client struct {
	URL, Key string
	// RunID is set when Key is a run's token.
	RunID string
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

// httpClient follows no redirect, which would turn a write into a read that seems to succeed.
var httpClient = &http.Client{
	Timeout:       timeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Call sends body, if not nil, to the path made of the segments, and returns the JSON answer.
func (c Client) Call(ctx context.Context, method string, body any, segments ...string) (gjson.Result, error) {
	path := "/api"
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // Callers pass plain maps.
	}
	base := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/api")
	request, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(payload))
	if err != nil {
		return gjson.Result{}, err
	}
	request.Close = true // Calls are rare, and an idle connection would outlive them.
	request.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	if c.RunID != "" {
		request.Header.Set("X-Paperclip-Run-Id", c.RunID)
	}
	response, err := httpClient.Do(request)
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
		return answer, &Error{method + " " + path, response.StatusCode, message}
	}
	return answer, err
}
