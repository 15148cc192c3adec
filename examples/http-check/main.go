// Command http-check is a second adapter, of the type http_check. Its task is to see whether a URL answers as it
// should.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

const (
	timeout      = 30 * time.Second
	maxBodyBytes = 1 << 20
)

// version can be set with -ldflags "-X main.version=1.1.0".
var version = "1.0.0"

func main() {
	os.Exit(transport.Serve(adapter{}))
}

type adapter struct{}

type config struct {
	URL      string `json:"url"`
	Contains string `json:"contains"`
}

func parse(document []byte) (c config, err error) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return c, err
	}
	if u, err := url.Parse(c.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return c, errors.New("url must start with http:// or https:// and a host")
	}
	return c, nil
}

func (adapter) Describe(context.Context) (shared.Description, error) {
	return shared.Description{
		Type: "http_check", Version: version,
		Fields: []shared.Field{
			{Key: "url", Label: "URL", Type: "text", Required: true},
			{Key: "contains", Label: "Expected text", Type: "text"},
		},
		ConfigDoc: "Fetches `url`. Fails unless the status is 2xx and the first MiB of the body has the text in `contains`.",
	}, nil
}

func (adapter) TestEnvironment(_ context.Context, req shared.Request) (shared.Report, error) {
	check := shared.Check{Code: "http_check_config", Level: shared.LevelInfo, Message: "The config is valid."}
	if _, err := parse(req.Config); err != nil {
		check.Level, check.Message = shared.LevelError, err.Error()
	}
	return shared.Report{Checks: []shared.Check{check}}, nil
}

func (adapter) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	c, err := parse(req.Config)
	if err != nil {
		return shared.Refusal(shared.CodeInvalidConfig, err.Error()), nil
	}
	if ctx.Err() != nil {
		return shared.Refusal(shared.CodeCancelled, "Cancelled."), nil //nolint:nilerr // A cancel is a result.
	}
	sink.Send(shared.Event{Invocation: &shared.Invocation{Command: "GET", Args: []string{c.URL}}})
	status, body, err := fetch(ctx, c.URL)
	sink.Send(shared.Event{Stdout: []byte(body)})
	switch {
	case ctx.Err() != nil:
		//nolint:nilerr // A cancel is a result.
		return shared.Result{ErrorCode: shared.CodeCancelled, ErrorMessage: "Cancelled."}, nil
	case os.IsTimeout(err):
		return shared.Result{
			ErrorCode:    shared.CodeTimeout,
			ErrorMessage: fmt.Sprint("Timed out after ", timeout),
			TimedOut:     true,
		}, nil
	case err == nil && status/100 == 2 && strings.Contains(body, c.Contains):
		return shared.Result{Summary: fmt.Sprintf("%s is up (%d).", c.URL, status)}, nil
	}
	err = cmp.Or(err, fmt.Errorf("%s answered %d; want 2xx and a body with %q", c.URL, status, c.Contains))
	return shared.Result{ErrorCode: shared.CodeReportedFailure, ErrorMessage: err.Error()}, nil
}

func fetch(ctx context.Context, address string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := (&http.Client{Timeout: timeout}).Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	return response.StatusCode, string(data), err
}
