// Package scan reads a command's output as it streams: it finds JSON objects in it, and removes terminal sequences.
package scan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// This file finds the JSON objects in a stream of output, among any other text, in one pass and in bounded
// memory. It only matches brackets: whoever takes an object checks its syntax.

const (
	// maxObjectBytes is the most that is held. Of a larger object, only an outline is passed on.
	maxObjectBytes = 16 << 20
	// maxNesting bounds how often a byte is passed on, when objects that start lines enclose one another.
	maxNesting = 16
	// lookBehind is how much of the text before an object is kept, to see where the object stands.
	lookBehind = 256
	// An outline has the start of each of an object's first members, and of every later one that Scanner.Keeps.
	outlineMembers, outlineValueBytes = 64, 16 << 10

	space = " \t\r\n\b"
)

// Place is where on its line an object starts.
type Place int

// The places.
const (
	MidLine Place = iota
	StartsLine
	// AfterObject is straight after another object that starts the line.
	AfterObject
	// InArrayLine is in an array that starts the line.
	InArrayLine
)

// Object is a brace, and all up to its partner. Text is valid only during the call that passes it on.
type Object struct {
	Text  []byte
	Place Place
	// IsBroken is true when it has no end, or holds words that JSON lacks. Only one that starts a line is passed on so.
	IsBroken bool
	// IsOutline is true when it was too large to hold. Text then has only some members, and their values may be cut.
	IsOutline bool
	// IsElement is true when its neighbours show that it is part of an array or of another object.
	IsElement bool
	// IsLast is true when the stream ends with it.
	IsLast bool

	linesBefore int
	before      []byte
}

// LinesBefore counts the line breaks before the object.
func (o Object) LinesBefore() int { return o.linesBefore + bytes.Count(o.before, []byte("\n")) }

// JSON follows one stream. Set Take and Keeps before the first Write.
type JSON struct {
	Take func(Object)
	// Keeps reports whether an outline must have the member with that key.
	Keeps func(key string) bool
	// Marks, unless nil, promises that Take ignores an object which has none of them. JSON logs are then passed over.
	Marks [][]byte
	// nextMarks has the next position of each mark in text, as far as it has been searched for.
	nextMarks []int

	// text is the end of the stream without control sequences, and at how much of that has been scanned.
	text         []byte
	at           int
	linesDropped int
	// unfinished is a control sequence whose end has not come yet.
	unfinished []byte

	// open are the objects whose ends are awaited, outermost first. All but the first start a line.
	open                          []candidate
	depth                         int
	inString, isEscaped, isBroken bool
	// hasLooseObject is true when an object inside the open ones is no element of theirs, so that they were torn.
	hasLooseObject bool

	// closed is the last object that has ended. While isPending, it waits for the byte that shows if it is an element.
	closed    candidate
	isPending bool
}

// candidate is an object's position in the text.
type candidate struct {
	start, end, depth int
	place             Place
	// follows is the last byte before it that is not a space.
	follows byte
	// isInList is true after the line "[", and after a comma behind an object that starts a line.
	isInList, isBroken bool
	// outline is nil while the text has all of the object. It then lacks the members from unlisted on, or from the next
	// comma on if that is negative.
	outline           []byte
	unlisted, members int
}

// Write takes the next piece of the stream.
func (s *JSON) Write(data []byte) {
	if s.text == nil {
		s.text, s.at, s.linesDropped = []byte("\n"), 1, -1
	}
	if len(s.unfinished) > 0 {
		data = append(s.unfinished, data...)
	}
	whole := len(data) - unfinishedSequence(data)
	s.text, s.unfinished = appendWithoutSequences(s.text, data[:whole]), bytes.Clone(data[whole:])
	s.nextMarks = s.nextMarks[:0]
	s.scan()
	s.trim()
}

// Close ends the stream.
func (s *JSON) Close() {
	s.text, s.nextMarks = appendWithoutSequences(s.text, s.unfinished), s.nextMarks[:0]
	s.finish(maxNesting)
}

// finish looks into a last object that is broken, because it may be a torn one with a whole one printed behind it.
func (s *JSON) finish(tries int) {
	s.scan()
	if s.isPending {
		s.passClosed(0)
	}
	if len(s.open) == 0 {
		return
	}
	last := s.open[0]
	s.abandon()
	if last.outline == nil && tries > 0 {
		inside := JSON{text: s.text, at: last.start + 1, Keeps: s.Keeps, Take: func(o Object) {
			if o.IsLast && !o.IsBroken && o.Place != StartsLine {
				s.Take(o)
			}
		}}
		inside.finish(tries - 1)
	}
}

func (s *JSON) scan() {
	for s.at < len(s.text) {
		switch {
		case s.isPending:
			s.at = len(s.text) - len(bytes.TrimLeft(s.text[s.at:], space))
			if s.at < len(s.text) {
				s.passClosed(s.text[s.at])
			}
		case len(s.open) == 0:
			s.seek()
		case s.inString:
			s.skipString()
		default:
			s.step()
		}
	}
}

// seek goes to the next brace, so that other output costs one search.
func (s *JSON) seek() {
	found := bytes.IndexByte(s.text[s.at:], '{')
	if found < 0 {
		s.at = len(s.text)
		return
	}
	s.at += found
	s.skipUnmarkedLines()
	s.depth, s.inString, s.isEscaped, s.isBroken, s.hasLooseObject = 1, false, false, false, false
	s.begin()
	s.at++
}

// skipUnmarkedLines passes over lines from "{" to "}" that have no mark and are followed by another "{". Whether such a
// line is a whole object or a torn one, nothing that began in it goes on into the next.
func (s *JSON) skipUnmarkedLines() {
	if s.Marks == nil || !s.startsLine(s.at) {
		return
	}
	unmarked := s.text[:s.nextMark()]
	for {
		line, rest, _ := bytes.Cut(unmarked[s.at:], []byte("\n"))
		if !bytes.HasPrefix(rest, []byte("{")) || !bytes.HasSuffix(bytes.TrimSuffix(line, []byte("\r")), []byte("}")) {
			return
		}
		s.at += len(line) + 1
	}
}

// nextMark returns the position of the first mark from here on, or the end of the text.
func (s *JSON) nextMark() int {
	for i, mark := range s.Marks {
		if i == len(s.nextMarks) {
			s.nextMarks = append(s.nextMarks, -1)
		}
		if s.nextMarks[i] < s.at {
			before, _, _ := bytes.Cut(s.text[s.at:], mark)
			s.nextMarks[i] = s.at + len(before)
		}
	}
	return slices.Min(s.nextMarks)
}

func isLineBreak(b byte) bool { return b == '\n' || b == '\r' || b == '\b' }

func (s *JSON) startsLine(at int) bool {
	before := bytes.TrimSuffix(s.text[:at], []byte("\uFEFF"))
	return len(before) > 0 && isLineBreak(before[len(before)-1])
}

// previous returns the position and the value of the last byte that is not a space, or -1.
func (s *JSON) previous() (at int, b byte) {
	at = len(bytes.TrimRight(s.text[:s.at], space)) - 1
	if at < 0 {
		return -1, 0
	}
	return at, s.text[at]
}

// begin opens an object at the brace that the scanner stands on.
func (s *JSON) begin() {
	at, b := s.previous()
	opensArray := b == '[' && s.startsLine(at)
	followsComma := b == ',' && at == s.closed.end
	c := candidate{start: s.at, depth: s.depth, follows: b, unlisted: s.at + 1}
	switch last := s.closed.place; {
	case s.startsLine(s.at):
		c.place, c.isInList = StartsLine, opensArray || followsComma && last == StartsLine
	case opensArray && at == s.at-1, followsComma && last == InArrayLine:
		c.place = InArrayLine
	case at+1 == s.closed.end && (last == StartsLine || last == AfterObject) && !bytes.ContainsAny(s.text[at:s.at], "\r\n"):
		c.place = AfterObject
	}
	s.open = append(s.open, c)
}

func (s *JSON) skipString() {
	for i, b := range s.text[s.at:] {
		switch {
		case b > '"' && b != '\\':
			s.isEscaped = false
		case b == '\n' || b == '\r': // No JSON string spans lines, so a stray quote misleads no further than this.
			s.at, s.inString, s.isEscaped = s.at+i, false, false
			s.markBroken()
			return
		case b == '"' && !s.isEscaped:
			s.at, s.inString = s.at+i+1, false
			return
		default:
			s.isEscaped = b == '\\' && !s.isEscaped
		}
	}
	s.at = len(s.text)
}

// isValueByte has the bytes of JSON's numbers and words, and of those that Python adds.
var isValueByte = func() (set [256]bool) {
	for _, b := range []byte(":0123456789+-.eE" + "truefalsenull" + "NaNInfinity") {
		set[b] = true
	}
	return set
}()

// step takes one byte of an open object, outside its strings.
func (s *JSON) step() {
	b, inner := s.text[s.at], &s.open[len(s.open)-1]
	startsLine := isLineBreak(s.text[s.at-1])
	if startsLine && s.endsTornObject(b) {
		s.abandon()
		return
	}
	switch b {
	case ' ', '\t', '\r', '\n':
	case '"':
		s.inString = true
	case ',':
		if inner.unlisted < 0 && inner.depth == s.depth {
			inner.unlisted = s.at + 1
		}
	case '{', '[':
		s.depth++
		if b == '{' && startsLine && len(s.open) < maxNesting {
			s.begin()
		}
	case '}', ']':
		if inner.depth == s.depth && !s.isBroken { // In one that is broken, a bracket may be part of a string.
			s.closed, s.isPending, s.open = *inner, true, s.open[:len(s.open)-1]
			s.closed.end = s.at + 1
		}
		s.depth--
	default:
		if !isValueByte[b] && s.markBroken() {
			return
		}
	}
	s.at++
}

// endsTornObject reports whether a line that starts with the byte cannot be part of the open objects.
func (s *JSON) endsTornObject(b byte) bool {
	if s.isBroken {
		return strings.IndexByte(space+`}]"'`, b) < 0
	}
	if b != '{' {
		return false
	}
	_, before := s.previous()
	return before != '[' && before != ',' && before != ':'
}

// markBroken notes that the open objects are no JSON. It drops one that began in mid-line, and then goes back to the
// last brace in it, which may start a real one.
func (s *JSON) markBroken() (isDropped bool) {
	s.isBroken = true
	if len(s.open) > 1 || s.open[0].place == StartsLine {
		return false
	}
	from := max(s.open[0].start+1, s.closed.end, 1)
	if at := bytes.LastIndexByte(s.text[from:s.at], '{'); at >= 0 {
		s.at = from + at
	}
	s.open = s.open[:0]
	return true
}

// abandon gives up on the open objects.
func (s *JSON) abandon() {
	if c := s.open[0]; c.place == StartsLine && !s.hasLooseObject {
		c.end, c.isBroken = len(bytes.TrimRight(s.text[:s.at], space)), true
		s.pass(c, false, s.at == len(s.text))
	}
	s.open = s.open[:0]
}

// passClosed takes the next byte that is not a space, or 0 at the end of the stream.
func (s *JSON) passClosed(next byte) {
	c := s.closed
	isEnclosed := (next == ']' || next == '}') && (c.follows == '[' || c.follows == ',' || c.follows == ':')
	isElement := next == ',' || isEnclosed || c.isInList
	s.isPending, s.hasLooseObject = false, s.hasLooseObject || !isElement
	s.pass(c, isElement, next == 0 && s.at == len(s.text))
}

func (s *JSON) pass(c candidate, isElement, isLast bool) {
	o := Object{Place: c.place, IsBroken: c.isBroken, IsElement: isElement, IsLast: isLast, linesBefore: s.linesDropped}
	if c.outline == nil {
		o.Text, o.before = s.text[c.start:c.end], s.text[:c.start]
	} else {
		s.extendOutline(&c, c.end)
		c.outline = append(c.outline, '}')
		o.Text, o.IsOutline = c.outline, true
	}
	s.Take(o)
}

// extendOutline adds the members that start before end. gjson reads what there is of one that is cut short, if a
// string has its closing quote.
func (s *JSON) extendOutline(c *candidate, end int) {
	if c.outline == nil {
		c.outline = []byte("{")
	}
	if c.unlisted < 0 || c.unlisted >= end {
		return
	}
	for key, value := range gjson.Parse("{" + string(s.text[c.unlisted:end]) + ` "`).ForEach {
		isWanted := c.members < outlineMembers || s.Keeps(key.Str) && c.members < 2*outlineMembers
		if !isWanted || len(key.Raw) > lookBehind {
			continue
		}
		if c.members > 0 {
			c.outline = append(c.outline, ',')
		}
		c.outline, c.members = fmt.Appendf(c.outline, "%s:%s", key.Raw, abbreviate(value, 2)), c.members+1
	}
	c.unlisted = -1
}

// abbreviate returns valid JSON of the same shape as the start of the value, to a depth.
func abbreviate(value gjson.Result, depth int) []byte {
	var parts [][]byte
	switch {
	case value.Type == gjson.String:
		text, _ := json.Marshal(value.Raw[1:max(1, min(len(value.Raw)-1, lookBehind))]) // A string always encodes.
		return text
	case value.Type != gjson.JSON && len(value.Raw) < lookBehind && json.Valid([]byte(value.Raw)):
		return []byte(value.Raw)
	case value.Type != gjson.JSON:
		return []byte("null")
	case depth > 0:
		for key, member := range gjson.Parse(value.Raw[:min(len(value.Raw), outlineValueBytes)]).ForEach {
			if value.IsArray() {
				return fmt.Appendf(nil, "[%s]", abbreviate(member, depth-1))
			}
			parts = append(parts, fmt.Appendf(nil, "%s:%s", abbreviate(key, 0), abbreviate(member, depth-1)))
		}
	}
	if value.IsArray() {
		return []byte("[]")
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(parts, []byte(",")))
}

// trim drops the text that is needed no more.
func (s *JSON) trim() {
	if len(s.text) > maxObjectBytes {
		for i := range s.open {
			s.extendOutline(&s.open[i], len(s.text))
		}
		if s.isPending {
			s.extendOutline(&s.closed, s.closed.end)
		}
	}
	from := len(s.text)
	need := func(c candidate) {
		if c.outline == nil || c.unlisted >= 0 {
			from = min(from, c.unlisted-1)
		}
	}
	for _, c := range s.open {
		need(c)
	}
	if s.isPending {
		need(s.closed)
	}
	from -= lookBehind
	if from <= 0 {
		return
	}
	s.linesDropped += bytes.Count(s.text[:from], []byte("\n"))
	kept := s.text[from:]
	if cap(s.text) > 1<<20 {
		s.text = nil
	}
	s.text, s.at = append(s.text[:0], kept...), s.at-from
	for i := range s.open {
		s.open[i].shift(from)
	}
	s.closed.shift(from)
}

func (c *candidate) shift(by int) {
	c.start, c.end, c.unlisted = c.start-by, c.end-by, c.unlisted-by
}
