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
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/storable"
)

const (
	callTimeout      = 30 * time.Second
	maxResponseBytes = 64 << 20
	// slowestUpload is in bytes a second.
	slowestUpload = 256 << 10
)

// defaultTransport sends no plain HTTP through a proxy. The server is on this machine, and the proxy would see the key.
var defaultTransport http.RoundTripper = &http.Transport{Proxy: func(r *http.Request) (*url.URL, error) {
	if r.URL.Scheme == "http" {
		return nil, nil
	}
	return http.ProxyFromEnvironment(r)
}}

// Object is a JSON object.
type Object = map[string]any

// Client is a server, and who calls it.
type Client struct {
	URL, Key string
	// RunID is set when Key is a run's token.
	RunID string
	// Transport is nil for the default one.
	Transport http.RoundTripper
}

// request is one call.
type request struct {
	method, path, contentType string
	body                      io.Reader
	size                      int64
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
		encoded, _ := storable.JSON(body) // Callers pass plain values.
		r.body, r.size = bytes.NewReader(encoded), int64(len(encoded))
	}
	return c.send(ctx, r)
}

// Get returns what is at the path made of the segments.
func (c Client) Get(ctx context.Context, segments ...string) (gjson.Result, error) {
	return c.Call(ctx, http.MethodGet, nil, segments...)
}

// List is Get with a query.
func (c Client) List(ctx context.Context, query url.Values, segments ...string) (gjson.Result, error) {
	return c.send(ctx, request{method: http.MethodGet, path: pathOf(segments) + "?" + query.Encode()})
}

// TimeToUpload is how much longer than another call an upload may take.
func TimeToUpload(size int64) time.Duration { return time.Duration(size/slowestUpload) * time.Second }

// Upload streams size bytes as the form field "file".
func (c Client) Upload(ctx context.Context, name, contentType string, content io.Reader, size int64, segments ...string) error {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	// FormatMediaType encodes what would otherwise end the header, and gives nothing for a type that is none.
	_, _ = form.CreatePart(textproto.MIMEHeader{ // A buffer takes everything.
		"Content-Disposition": {mime.FormatMediaType("form-data", map[string]string{"name": "file", "filename": name})},
		"Content-Type":        {cmp.Or(mime.FormatMediaType(contentType, nil), "application/octet-stream")},
	})
	headLength := frame.Len()
	_ = form.Close()
	head, tail := frame.Bytes()[:headLength], frame.Bytes()[headLength:]
	_, err := c.send(ctx, request{
		method: http.MethodPost, path: pathOf(segments), contentType: form.FormDataContentType(),
		body: io.MultiReader(bytes.NewReader(head), content, bytes.NewReader(tail)), size: int64(frame.Len()) + size,
	})
	return err
}

// Download streams what is at the path, which is size bytes long.
func (c Client) Download(ctx context.Context, to io.Writer, size int64, segments ...string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout+TimeToUpload(size))
	defer cancel()
	response, err := c.open(ctx, request{method: http.MethodGet, path: pathOf(segments)})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.Copy(to, io.LimitReader(response.Body, size+1))
	if _, isOurs := errors.AsType[*fs.PathError](err); isOurs || err == nil && got == size {
		return err
	}
	return Transient(fmt.Errorf("the answer to GET %s has %d bytes, not %d", pathOf(segments), got, size))
}

func (c Client) send(ctx context.Context, r request) (gjson.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout+TimeToUpload(r.size))
	defer cancel()
	response, err := c.open(ctx, r)
	if err != nil {
		return gjson.Result{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return gjson.Result{}, Transient(fmt.Errorf("the answer to %s %s was cut short: %w", r.method, r.path, err))
	}
	answer := gjson.ParseBytes(data)
	// Of a list that is too large, the first rows are still of use.
	isJSON := answer.Type == gjson.JSON && (len(data) == maxResponseBytes || json.Valid(data))
	if !isJSON && response.StatusCode != http.StatusNoContent {
		return gjson.Result{}, fmt.Errorf("the answer to %s %s %w, but of the type %.100q; a proxy may have answered",
			r.method, r.path, ErrUnexpected, response.Header.Get("Content-Type"))
	}
	return answer, nil
}

// open returns a response that is a success.
func (c Client) open(ctx context.Context, r request) (*http.Response, error) {
	base := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/api")
	request, err := http.NewRequestWithContext(ctx, r.method, base+r.path, r.body)
	if err != nil {
		return nil, err
	}
	request.ContentLength = r.size
	request.Close = true // Calls are rare, and an idle connection would outlive them.
	for name, value := range map[string]string{"Content-Type": r.contentType, "X-Paperclip-Run-Id": c.RunID} {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	// A redirect would turn a write into a read that seems to succeed.
	client := http.Client{Transport: cmp.Or(c.Transport, defaultTransport), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return nil, Transient(err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, refusalOf(r.method+" "+r.path, response)
	}
	return response, nil
}
