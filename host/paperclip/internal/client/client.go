// Package client has typed calls to a Paperclip server, and the one policy by which they are retried. Every call has a
// deadline. Paperclip's API calls a task an issue.
package client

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
	"strings"
	"time"
)

const (
	callTimeout      = 30 * time.Second
	maxResponseBytes = 64 << 20
	// slowestUpload is in bytes a second.
	slowestUpload = 256 << 10
	// maxWritesAtOnce keeps Paperclip from a deadlock that only a restart ends. It has ten database connections, and many
	// writes hold one while they wait for a second.
	maxWritesAtOnce = 3
	jsonType        = "application/json"
)

var (
	plainTransport = &http.Transport{Proxy: proxyFor}
	writeTransport = &http.Transport{Proxy: proxyFor, MaxConnsPerHost: maxWritesAtOnce}
)

// proxyFor sends no plain HTTP through a proxy. The server is on this machine, and the proxy would see the key.
func proxyFor(r *http.Request) (*url.URL, error) {
	if r.URL.Scheme == "http" {
		return nil, nil
	}
	return http.ProxyFromEnvironment(r)
}

// Redacted is what Paperclip's API shows in place of an agent's plain variables.
const Redacted = "***REDACTED***"

// Client is a server, and who calls it.
type Client struct {
	URL, Key string
	// RunID is set when Key is a run's token.
	RunID string
	// Transport is nil for the default one.
	Transport http.RoundTripper
}

// TimeToUpload is how much longer than another call an upload or a download may take.
func TimeToUpload(size int64) time.Duration { return time.Duration(size/slowestUpload) * time.Second }

type object = map[string]any

// request is one call. size is that of its body, or of the file that it downloads.
type request struct {
	method, path, contentType string
	body                      io.Reader
	size                      int64
}

func (r request) String() string { return r.method + " " + r.path }

// transport lets reads and uploads pass the limit on writes. They need one database connection, and can take long.
func (r request) transport() http.RoundTripper {
	if r.method != http.MethodGet && r.contentType == jsonType {
		return writeTransport
	}
	return plainTransport
}

func route(segments ...string) string {
	path := "/api"
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

func get[T any](ctx context.Context, c Client, path string) (T, error) {
	return call[T](ctx, c, http.MethodGet, path, nil)
}

// write is call for an answer whose content is of no use.
func (c Client) write(ctx context.Context, method, path string, body any) error {
	_, err := call[json.RawMessage](ctx, c, method, path, body)
	return err
}

// call sends body, unless it is nil, as JSON.
func call[T any](ctx context.Context, c Client, method, path string, body any) (answer T, err error) {
	r := request{method: method, path: path, contentType: jsonType}
	if body != nil {
		encoded, _ := StorableJSON(body) // Callers pass plain values.
		r.body, r.size = bytes.NewReader(encoded), int64(len(encoded))
	}
	err = c.exchange(ctx, r, &answer)
	return answer, err
}

// exchange takes only an object or a list as an answer. A member of another type than expected stays empty.
func (c Client) exchange(ctx context.Context, r request, answer any) error {
	return c.do(ctx, r, func(response *http.Response) error {
		data, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
		if err != nil {
			return Transient(fmt.Errorf("the answer to %v was cut short: %w", r, err))
		}
		err = json.Unmarshal(data, answer)
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
			err = nil
		}
		if response.StatusCode == http.StatusNoContent || err == nil && bytes.ContainsAny(bytes.TrimSpace(data)[:1], "{[") {
			return nil
		}
		return unexpected(r, response)
	})
}

func unexpected(r request, response *http.Response) error {
	return fmt.Errorf("the answer to %v %w, but other content of the type %.100q; a proxy may have answered",
		r, ErrUnexpected, response.Header.Get("Content-Type"))
}

// do passes read a response that is a success.
func (c Client) do(ctx context.Context, r request, read func(*http.Response) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout+TimeToUpload(r.size))
	defer cancel()
	base := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/api")
	request, err := http.NewRequestWithContext(ctx, r.method, base+r.path, r.body)
	if err != nil {
		return err
	}
	if r.body != nil {
		request.ContentLength = r.size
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
	client := http.Client{
		Transport: cmp.Or(c.Transport, r.transport()),
		// A redirect would turn a write into a read that seems to succeed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return Transient(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return refusalOf(r.String(), response)
	}
	return read(response)
}
