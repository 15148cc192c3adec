// Package mask hides secrets, and the usual spellings of them, in text, JSON and streams. transport.Serve applies it to
// every adapter, so an adapter needs it only for what it writes elsewhere, such as to a file.
//
// A declared secret is one that the host names. A guessed one merely looks the part, so it is masked only where being
// wrong damages no data. So are a part of a secret, and a declared one of 4 or 5 bytes where it stands as a word. Other
// text under 6 bytes is too common to mask.
package mask

import (
	"iter"
	"slices"
	"strings"
	"sync"
)

// Mark stands in for a secret.
const Mark = "***"

// Masker finds a fixed set of secrets. It is safe for concurrent use.
type Masker struct {
	declared, guessed []string
	index             func() *index
	// pieces is nil, and words empty, in a masker without guesses.
	pieces         func() *pieces
	words          []string
	withoutGuesses func() *Masker
}

// New returns a masker for declared secrets. The credential fields of one that is JSON are secrets too, and a password
// inside one is a guess.
func New(secrets ...string) *Masker {
	var declared, guessed []string
	for _, secret := range secrets {
		declared = append(append(declared, secret), credentialFields(secret)...)
		guessed = slices.Concat(guessed, passwordsIn(secret), secretsInPath(secret))
	}
	return newMasker(declared, guessed)
}

func newMasker(declared, guessed []string) *Masker {
	m := &Masker{declared: declared, guessed: guessed}
	m.index = sync.OnceValue(func() *index {
		var patterns []string
		for _, secret := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(declared, guessed)))) {
			patterns = append(patterns, forms(secret)...)
		}
		return newIndex(patterns)
	})
	m.pieces = sync.OnceValue(func() *pieces { return newPieces(slices.Concat(declared, guessed)) })
	for _, secret := range declared {
		if word := strings.TrimSpace(secret); minWord <= len(word) && len(word) < minPiece {
			m.words = append(m.words, word)
		}
	}
	m.withoutGuesses = sync.OnceValue(func() *Masker {
		exact := &Masker{declared: declared, index: m.index}
		if len(guessed) > 0 {
			exact.index = newMasker(declared, nil).index
		}
		return exact
	})
	return m
}

// WithGuesses returns a masker that also hides those values of the variables that LooksSecret accepts, and the
// passwords and credential fields inside any of them.
func (m *Masker) WithGuesses(variables iter.Seq2[string, string]) *Masker {
	guessed := slices.Clone(m.guessed)
	for name, value := range variables {
		if LooksSecret(name, value) {
			guessed = append(guessed, value)
		}
		if isWebhook(name, value) {
			guessed = append(guessed, secretsInPath(value)...)
		}
		guessed = append(append(guessed, passwordsIn(value)...), credentialFields(value)...)
	}
	return newMasker(m.declared, guessed)
}

// WithDeclared returns a masker that also hides these secrets.
func (m *Masker) WithDeclared(secrets ...string) *Masker {
	return newMasker(slices.Concat(m.declared, secrets), m.guessed)
}

// Declared returns a masker without the guesses, for data that a program will read back.
func (m *Masker) Declared() *Masker {
	if m.pieces == nil {
		return m
	}
	return m.withoutGuesses()
}

// Text returns text with the secrets masked.
func (m *Masker) Text(text string) string {
	if len(text) < minWord {
		return text
	}
	data := []byte(text)
	spans, _ := m.find(data, 0)
	if len(spans) == 0 {
		return text
	}
	masked, _ := appendMasked(make([]byte, 0, len(data)), data, spans, 0, len(data))
	return string(masked)
}

// Holds reports whether data has a secret in it.
func (m *Masker) Holds(data []byte) bool {
	if len(data) < minWord {
		return false
	}
	spans, _ := m.find(data, 0)
	return len(spans) > 0
}

// span is where a secret stands in some data.
type span struct{ start, end int }

func (m *Masker) isEmpty() bool { return len(m.words) == 0 && len(m.index().patterns) == 0 }

// find returns the secrets in data[from:], ordered by start, and where the first begins that more input could complete.
func (m *Masker) find(data []byte, from int) (spans []span, unfinished int) {
	if m.isEmpty() {
		return nil, len(data)
	}
	x := m.index()
	spans, unfinished = findWords(m.words, data, from)
	add := func(more []span, start int) { spans, unfinished = append(spans, more...), min(unfinished, start) }
	add(x.find(data, from))
	var parts *pieces
	if m.pieces != nil {
		parts = m.pieces()
		add(parts.find(data, from))
	}
	if gaps := findGaps(data, from, parts); len(gaps) > 0 {
		joined := join(data, from, gaps)
		more, start := x.find(joined.text, 0)
		for _, s := range more {
			spans = append(spans, span{joined.origin(s.start), joined.origin(s.end-1) + 1})
		}
		// Endless colour codes after the start of a secret must not fill the memory.
		if start < len(joined.text) && len(data)-joined.origin(start) <= maxGapBytes*x.longest {
			unfinished = min(unfinished, joined.origin(start))
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	return spans, unfinished
}

// appendMasked appends data[done:end], and returns how far data is then accounted for, which is past end if a secret
// crosses it. Secrets that overlap become one mark.
func appendMasked(out, data []byte, spans []span, done, end int) ([]byte, int) {
	for _, secret := range spans {
		if secret.start >= end {
			break
		}
		if secret.start >= done {
			out = append(append(out, data[done:secret.start]...), Mark...)
		}
		done = max(done, secret.end)
	}
	if done < end {
		return append(out, data[done:end]...), end
	}
	return out, done
}

// Stream masks data that arrives in pieces, wherever they are cut. It holds back only what could be the start of a
// secret.
type Stream struct {
	masker *Masker
	// buffer[:released] has been passed on, and is kept only to look behind. The rest is held back.
	buffer   []byte
	released int
	// covered is how far into buffer the last mark reaches.
	covered int
	// masked is true once a secret has been found.
	masked bool
	out    []byte
}

// Stream starts a stream.
func (m *Masker) Stream() *Stream {
	return &Stream{masker: m}
}

// Next takes a piece and returns what is now safe to show, valid until the next call.
func (s *Stream) Next(piece []byte) []byte {
	if len(piece) == 0 || s.masker.isEmpty() {
		return piece
	}
	drop := max(0, s.released-lookBehind)
	s.buffer = append(append(s.buffer[:0], s.buffer[drop:]...), piece...)
	s.released, s.covered = s.released-drop, s.covered-drop
	return s.release(s.masker.find(s.buffer, s.released))
}

// Flush ends the stream and returns what was held back.
func (s *Stream) Flush() []byte {
	if s.released == len(s.buffer) {
		return nil
	}
	spans, _ := s.masker.find(s.buffer, s.released)
	return s.release(spans, len(s.buffer))
}

func (s *Stream) release(spans []span, end int) []byte {
	start := s.released
	s.released = end
	if len(spans) == 0 && s.covered == start {
		s.covered = end
		return s.buffer[start:end]
	}
	for i, secret := range spans {
		s.masked = s.masked || secret.start < end
		// A part of a secret can turn out to have begun in what has been passed on.
		if secret.start < start && s.covered == start {
			spans[i].start = start
		}
	}
	s.out, s.covered = appendMasked(s.out[:0], s.buffer, spans, s.covered, end)
	return s.out
}
