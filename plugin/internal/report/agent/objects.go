package agent

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
)

// maxObjectBytes bounds one event. Only a tool's output is ever longer, and that is skipped.
const maxObjectBytes = 16 << 20

// objects finds the JSON objects that start a line of a stream: each on one line, or indented over several, or as an
// array of events on one line. Other lines cost one search for a brace.
type objects struct {
	take func(gjson.Result)
	// last holds the two bytes before the next piece. It is zero at the start of the stream.
	last [2]byte
	// open is the object under way, if there is one.
	open       []byte
	isIndented bool
}

func (o *objects) write(data []byte) {
	for at := 0; at < len(data); {
		switch {
		case len(o.open) == 0:
			at = o.seek(data, at)
		case o.isIndented && o.before(data, at, 1) == '\n' && data[at] != ' ' && data[at] != '\t':
			if data[at] == '}' {
				o.emit(append(o.open, '}'))
			}
			o.open = o.open[:0]
		default:
			at = o.extend(data, at)
		}
	}
	o.last = [2]byte{o.before(data, len(data), 2), o.before(data, len(data), 1)}
}

// before returns the byte that is n before data[at].
func (o *objects) before(data []byte, at, n int) byte {
	if at >= n {
		return data[at-n]
	}
	return o.last[2+at-n]
}

func isLineBreak(b byte) bool { return b == '\n' || b == '\r' || b == 0 }

// seek goes past the next brace, and opens an object if that starts a line.
func (o *objects) seek(data []byte, at int) (next int) {
	found := bytes.IndexByte(data[at:], '{')
	if found < 0 {
		return len(data)
	}
	at += found
	o.isIndented = false
	// A reply that ends without a line break has the next one on its line.
	if before := o.before(data, at, 1); isLineBreak(before) || before == '}' && isLineBreak(o.before(data, at, 2)) {
		o.open = append(o.open, '{')
	} else if before == '[' && isLineBreak(o.before(data, at, 2)) {
		o.open = append(o.open, "[{"...)
	}
	return at + 1
}

// extend takes the rest of a line.
func (o *objects) extend(data []byte, at int) (next int) {
	length := bytes.IndexByte(data[at:], '\n') + 1
	isWhole := length > 0
	if !isWhole {
		length = len(data) - at
	}
	o.open = append(o.open, data[at:at+length]...)
	switch {
	case !isWhole || o.isIndented:
	case bytes.HasSuffix(bytes.TrimRight(o.open, "\r\n"), []byte("{")):
		o.isIndented = true
	default:
		o.flush()
	}
	if len(o.open) > maxObjectBytes {
		o.makeRoom()
	}
	return at + length
}

// makeRoom passes on the events of an array that are whole, and gives up on anything else.
func (o *objects) makeRoom() {
	var last gjson.Result
	if o.open[0] == '[' {
		for _, event := range gjson.ParseBytes(o.open).ForEach {
			o.offer(last)
			last = event
		}
	}
	o.open = nil
	if last.IsObject() && len(last.Raw) < maxObjectBytes/2 {
		o.open = append([]byte("["), last.Raw...)
	}
}

func (o *objects) flush() {
	o.emit(o.open)
	o.open = o.open[:0]
}

// marks are ends of keys, of which every event and reply has one. Each starts with a rare letter, which is found quickly.
var marks = [][]byte{[]byte(`ype"`), []byte(`bject"`), []byte(`kens"`)}

func (o *objects) emit(text []byte) {
	if !slices.ContainsFunc(marks, func(mark []byte) bool { return bytes.Contains(text, mark) }) || bytes.HasSuffix(bytes.TrimSpace(text), []byte(",")) {
		return
	}
	if text[0] != '[' {
		gjson.ForEachLine(string(text), func(object gjson.Result) bool {
			o.offer(object)
			return object.IsObject()
		})
		return
	}
	for _, event := range gjson.ParseBytes(text).ForEach {
		if event.Get("session_id").Exists() { // Other arrays are data.
			o.offer(event)
		}
	}
}

func (o *objects) offer(object gjson.Result) {
	if object.IsObject() && json.Valid([]byte(object.Raw)) {
		o.take(object)
	}
}
