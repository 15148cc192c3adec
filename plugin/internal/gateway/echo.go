package gateway

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// echo is one spelling of a key, and what replaces it. Both have one length, so that a body keeps its own.
type echo struct{ spelling, replacement []byte }

type echoes []echo

func echoesOf(keys []spec.Key) (all echoes) {
	for _, key := range keys {
		quoted, _ := json.Marshal(key.Value)
		escaped := string(quoted[1 : len(quoted)-1])
		spellings := []string{
			key.Value, url.QueryEscape(key.Value), url.PathEscape(key.Value), html.EscapeString(key.Value), escaped,
			strings.ReplaceAll(escaped, "/", `\/`),
		}
		// Within longer text, as in Basic authentication, the key may start at any of base64's three offsets.
		for offset := range 3 {
			padded := append(make([]byte, offset), key.Value...)
			for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
				spellings = append(spellings, encoding.EncodeToString(padded)[(offset*8+5)/6:len(padded)*8/6])
			}
		}
		slices.Sort(spellings)
		for _, spelling := range slices.Compact(spellings) {
			replacement := strings.Repeat("x", len(spelling))
			if spelling == key.Value && len(key.StandIn) == len(spelling) {
				replacement = key.StandIn
			}
			all = append(all, echo{[]byte(spelling), []byte(replacement)})
		}
	}
	// One key may be the start of another.
	slices.SortStableFunc(all, func(a, b echo) int { return len(b.spelling) - len(a.spelling) })
	return all
}

// hide works in place, and reports whether there was an echo.
func (all echoes) hide(data []byte) (hasFound bool) {
	for _, e := range all {
		for rest := data; ; hasFound = true {
			at := bytes.Index(rest, e.spelling)
			if at < 0 {
				break
			}
			rest = rest[at+copy(rest[at:], e.replacement):]
		}
	}
	return hasFound
}

// longest returns the length of the longest spelling.
func (all echoes) longest() int64 { return int64(len(all[0].spelling)) }

func (all echoes) text(text string) string {
	data := []byte(text)
	all.hide(data)
	return string(data)
}

func (all echoes) header(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = all.text(value)
		}
	}
}

// unfinished returns how many bytes at the end of data could be the start of an echo.
func (all echoes) unfinished(data []byte) (longest int) {
	for _, e := range all {
		for n := min(len(e.spelling)-1, len(data)); n > longest; n-- {
			if data[len(data)-n] == e.spelling[0] && bytes.HasSuffix(data, e.spelling[:n]) {
				longest = n
			}
		}
	}
	return longest
}

// stream hides echoes across pieces.
type stream struct {
	echoes   echoes
	buffer   []byte
	held     int
	hasFound bool
}

// next returns what is safe to pass on, which is valid until the next call. With isLast it holds nothing back.
func (s *stream) next(piece []byte, isLast bool) []byte {
	s.buffer = append(append(s.buffer[:0], s.buffer[len(s.buffer)-s.held:]...), piece...)
	s.hasFound = s.echoes.hide(s.buffer) || s.hasFound
	s.held = 0
	if !isLast {
		s.held = s.echoes.unfinished(s.buffer)
	}
	return s.buffer[:len(s.buffer)-s.held]
}
