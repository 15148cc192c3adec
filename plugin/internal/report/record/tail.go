package record

import (
	"strings"
	"unicode/utf8"
)

// tail keeps the end of a stream in a ring, which grows only as needed.
type tail struct {
	limit int
	ring  []byte
	next  int // where the oldest byte is, once the ring is full
	total int64
}

func (t *tail) write(data []byte) {
	t.total += int64(len(data))
	data = data[max(0, len(data)-t.limit):]
	fits := min(len(data), t.limit-len(t.ring))
	t.ring = append(t.ring, data[:fits]...)
	for data = data[fits:]; len(data) > 0; {
		n := copy(t.ring[t.next:], data)
		t.next = (t.next + n) % t.limit
		data = data[n:]
	}
}

// last returns up to n bytes of the end, and whether anything came before them.
func (t *tail) last(n int) (data []byte, cut bool) {
	n = min(n, len(t.ring))
	newer := t.ring[max(0, t.next-n):t.next]
	older := t.ring[len(t.ring)-(n-len(newer)):]
	return append(append(make([]byte, 0, n), older...), newer...), t.total > int64(n)
}

// text is last as valid Unicode, still within n bytes.
func (t *tail) text(n int) (text string, cut bool) {
	data, cut := t.last(n)
	for range utf8.UTFMax - 1 {
		if cut && len(data) > 0 && !utf8.RuneStart(data[0]) {
			data = data[1:]
		}
	}
	text = strings.ToValidUTF8(string(data), "\uFFFD")
	if len(text) > n {
		return strings.ToValidUTF8(text[len(text)-n:], ""), true
	}
	return text, cut
}

// head cuts text to at most n bytes, between characters.
func head(text string, n int) string {
	const ellipsis = "…"
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n-len(ellipsis)], "") + ellipsis
}
