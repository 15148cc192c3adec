package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// This file takes from Paperclip's answers what a confined command may not read.

var (
	// privateObjects are the variables of a project, a routine or a run, and a run's tokens. Many answers embed them.
	privateObjects = []string{"env", "paperclipManagedMcp", "paperclipRuntimeTools"}
	// runOutput is what an answer about runs repeats of their logs.
	runOutput = []string{"stdout", "stderr", "stdoutExcerpt", "stderrExcerpt"}
)

// filterAnswer covers the answers in JSON. A file's content passes as it is.
func (a *admitted) filterAnswer(response *http.Response) error {
	if !strings.Contains(response.Header.Get("Content-Type"), "json") ||
		response.Header.Get("Content-Disposition") != "" || response.Request.Method == http.MethodHead {
		return nil
	}
	response.ContentLength = -1
	response.Header.Del("Content-Length")
	path := strings.ToLower(strings.TrimSuffix(response.Request.URL.Path, "/"))
	isOfTools := strings.Contains(path, "/mcp/") || strings.HasSuffix(path, "/mcp")
	isOfProjects := strings.HasSuffix(path, "/mcp/project-tools")
	if !a.IsFull && !strings.HasSuffix(path, "/openapi.json") && (!isOfTools || isOfProjects) {
		isOfRuns := strings.Contains(path, "-run") || strings.HasSuffix(path, "/runs") ||
			strings.HasSuffix(path, "/execution")
		nuller := nuller{nullsOutput: isOfRuns && !strings.HasSuffix(path, "/heartbeat-runs/"+a.RunID)}
		response.Body = filterBody(response.Body, nuller.next)
	}
	if !a.IsFull && isOfProjects {
		if err := rewriteToolText(response); err != nil {
			return err
		}
	}
	stream := a.masker.Stream()
	response.Body = filterBody(response.Body, func(piece []byte, isLast bool) []byte {
		masked := bytes.Clone(stream.Next(piece))
		if isLast {
			masked = append(masked, stream.Flush()...)
		}
		return masked
	})
	return nil
}

// rewriteToolText makes the text of a tool's result anew from its structured form, which has been filtered.
func rewriteToolText(response *http.Response) error {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if err != nil || len(body) > 0 && !json.Valid(body) {
		return cmp.Or(err, errors.New("its answer is not JSON of at most 10 MiB"))
	}
	structured, text := gjson.GetBytes(body, "result.structuredContent"), gjson.GetBytes(body, "result.content.0.text")
	if structured.Exists() && text.Exists() {
		quoted, _ := json.Marshal(structured.Raw)
		body = slices.Concat(body[:text.Index], quoted, body[text.Index+len(text.Raw):])
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return nil
}

// nuller replaces private members by null, in a stream of JSON as JavaScript writes it.
type nuller struct {
	nullsOutput         bool
	inString, isEscaped bool
	// text is the start of the last string, and key is that string while the value after its colon is awaited.
	text []byte
	key  string
	// isSkipping is true within a private value, and depth counts the brackets that are open in it.
	isSkipping bool
	depth      int
	out        []byte
}

func (n *nuller) next(piece []byte, _ bool) []byte {
	n.out = n.out[:0]
	for _, b := range piece {
		if n.key != "" && b > ' ' {
			n.isSkipping = b == '{' && slices.Contains(privateObjects, n.key) ||
				b == '"' && n.nullsOutput && slices.Contains(runOutput, n.key)
			if n.key = ""; n.isSkipping {
				n.out = append(n.out, "null"...)
			}
		}
		if !n.isSkipping {
			n.out = append(n.out, b)
		}
		n.step(b)
		n.isSkipping = n.isSkipping && (n.inString || n.depth > 0)
	}
	return n.out
}

func (n *nuller) step(b byte) {
	const longestKey = 32
	switch {
	case n.inString:
		n.inString, n.isEscaped = n.isEscaped || b != '"', !n.isEscaped && b == '\\'
		if n.inString && len(n.text) < longestKey {
			n.text = append(n.text, b)
		}
	case b == '"':
		n.inString, n.text = true, n.text[:0]
	case !n.isSkipping && b == ':':
		n.key = string(n.text)
	case n.isSkipping && b == '{':
		n.depth++
	case n.isSkipping && b == '}':
		n.depth--
	}
}

// filterBody returns what next makes of the pieces of body. What next returns must stay valid until its next call.
func filterBody(body io.ReadCloser, next func(piece []byte, isLast bool) []byte) io.ReadCloser {
	return &filtered{ReadCloser: body, next: next}
}

type filtered struct {
	io.ReadCloser
	next   func(piece []byte, isLast bool) []byte
	unread []byte
	err    error
}

func (b *filtered) Read(p []byte) (n int, err error) {
	for len(b.unread) == 0 && b.err == nil {
		n, b.err = b.ReadCloser.Read(p)
		b.unread = b.next(p[:n], b.err == io.EOF) //nolint:errorlint // A reader returns it bare.
	}
	if len(b.unread) == 0 {
		return 0, b.err
	}
	n = copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}
