package process

import (
	"strings"
	"unicode/utf8"
)

// Tail keeps the end of a process's output in a ring, which grows only as needed.
type Tail struct {
	Limit int
	ring  []byte
	next  int // where the oldest byte is, once the ring is full
	total int64
}

// Write never fails.
func (t *Tail) Write(data []byte) (int, error) {
	written := len(data)
	t.total += int64(written)
	data = data[max(0, len(data)-t.Limit):]
	fits := min(len(data), t.Limit-len(t.ring))
	t.ring = append(t.ring, data[:fits]...)
	for data = data[fits:]; len(data) > 0; {
		n := copy(t.ring[t.next:], data)
		t.next = (t.next + n) % t.Limit
		data = data[n:]
	}
	return written, nil
}

// Last returns up to n bytes of the end, and whether anything came before them.
func (t *Tail) Last(n int) (data []byte, cut bool) {
	n = min(n, len(t.ring))
	newer := t.ring[max(0, t.next-n):t.next]
	older := t.ring[len(t.ring)-(n-len(newer)):]
	return append(append(make([]byte, 0, n), older...), newer...), t.total > int64(n)
}

// Text is Last as valid Unicode, still within n bytes.
func (t *Tail) Text(n int) (text string, cut bool) {
	data, cut := t.Last(n)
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
