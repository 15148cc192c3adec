package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// A client could fetch an echo of a key in pieces too small to recognise. So the broker asks for more on both sides of
// a range, hides the echoes in that, and passes on what the client asked for.

// rangeHeaders are HTTP's, and Azure Storage's, which wins there.
var rangeHeaders = []string{"Range", "X-Ms-Range"}

// byteRange has both its ends in it. A suffix has a negative first, and an open range the greatest last.
type byteRange struct{ first, last int64 }

type askedRangeKey struct{}

var singleRange = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`) })

// widenRange drops a range that it cannot widen, which a server may ignore anyway.
func widenRange(r *http.Request, margin int64) *http.Request {
	var name, text string
	for _, header := range rangeHeaders {
		if value := r.Header.Get(header); value != "" {
			name, text = header, value
		}
		r.Header.Del(header)
	}
	ends := singleRange().FindStringSubmatch(text)
	if ends == nil || ends[1]+ends[2] == "" {
		return r
	}
	first, _ := strconv.ParseInt(ends[1], 10, 64) // Each is digits, or empty.
	last, _ := strconv.ParseInt(ends[2], 10, 64)
	asked, widened := byteRange{first, last}, fmt.Sprintf("bytes=%d-%d", max(first-margin, 0), last+margin)
	switch {
	case ends[1] == "":
		asked, widened = byteRange{-last, math.MaxInt64}, fmt.Sprintf("bytes=-%d", last+margin)
	case ends[2] == "":
		asked.last, widened = math.MaxInt64, fmt.Sprintf("bytes=%d-", max(first-margin, 0))
	}
	r.Header.Set(name, widened)
	r.Header.Set("Accept-Encoding", "identity")
	return r.WithContext(context.WithValue(r.Context(), askedRangeKey{}, asked))
}

// contentRange returns the part that an answer has, and the size of the whole, or -1 if that is not known.
func contentRange(response *http.Response) (part byteRange, size int64, isValid bool) {
	size = -1
	n, _ := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &part.first, &part.last, &size)
	return part, size, n >= 2
}

// isWhole reports whether a partial answer is all that there is, and all that was asked for.
func isWhole(response *http.Response) bool {
	part, size, isValid := contentRange(response)
	asked, _ := response.Request.Context().Value(askedRangeKey{}).(byteRange)
	return isValid && part == byteRange{0, size - 1} && asked.first == 0 && asked.last >= part.last
}

// narrowRange cuts a partial answer, whose echoes are hidden, down to the range that the client asked for.
func narrowRange(response *http.Response, margin int64) error {
	if response.StatusCode != http.StatusPartialContent {
		return nil
	}
	got, size, isValid := contentRange(response)
	asked, wasAsked := response.Request.Context().Value(askedRangeKey{}).(byteRange)
	if asked.first < 0 {
		asked.first = max(size+asked.first, 0)
	}
	if size >= 0 && asked.first >= size { // Only the wider range could be satisfied.
		response.StatusCode, response.Body = http.StatusRequestedRangeNotSatisfiable, limited{response.Body, http.NoBody}
		response.Header = http.Header{"Content-Range": {fmt.Sprintf("bytes */%d", size)}}
		response.ContentLength = 0
		return nil
	}
	safeLast := got.last
	if got.last != size-1 {
		safeLast -= margin
	}
	asked.last = min(asked.last, safeLast)
	if !isValid || !wasAsked || got.first > max(asked.first-margin, 0) || asked.last < asked.first {
		return errors.New("its answer is a part in which an echo of the key could not be found")
	}
	if _, err := io.CopyN(io.Discard, response.Body, asked.first-got.first); err != nil {
		return err
	}
	response.ContentLength = asked.last - asked.first + 1
	response.Body = limited{response.Body, io.LimitReader(response.Body, response.ContentLength)}
	_, total, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	response.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", asked.first, asked.last, total))
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	for _, checksum := range []string{"Content-Md5", "Content-Digest"} { // These are of the wider part.
		response.Header.Del(checksum)
	}
	return nil
}

// limited is a body that is read through another reader.
type limited struct {
	io.Closer
	io.Reader
}
