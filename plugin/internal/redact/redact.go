// Package redact masks secrets, and their usual encodings, in text, JSON and streams.
package redact

import (
	"encoding/binary"
	"slices"
	"strings"
)

// Mask stands in for a secret.
const Mask = "***"

const (
	gramLen   = 4
	maxStride = 12
	hashBits  = 15
)

// Masker finds a fixed set of secrets. It is safe for concurrent use.
//
// Every pattern is at least stride+3 bytes long, so each occurrence covers one of the 4-byte grams that start at
// multiples of stride. Looking up only those skips most of the input and needs no automaton to be built per run.
type Masker struct {
	patterns []string // sorted
	longest  int
	stride   int
	starts   [256]bool
	seen     [1 << hashBits / 64]uint64
	// buckets is a hash table of grams. Its entries, and gram.next, are an index plus one, or 0 for none.
	buckets [512]int32
	grams   []gram
}

// gram is the 4 bytes that a pattern has at an offset.
type gram struct {
	value                 uint32
	pattern, offset, next int32
}

type span struct{ start, end int }

// New returns a masker for the secrets. Those under 6 bytes are ignored.
func New(secrets []string) *Masker {
	m := &Masker{stride: maxStride}
	for _, secret := range slices.Compact(slices.Sorted(slices.Values(secrets))) {
		m.patterns = append(m.patterns, forms(secret)...)
	}
	m.patterns = slices.DeleteFunc(m.patterns, func(pattern string) bool { return len(pattern) < minPiece })
	slices.Sort(m.patterns)
	m.patterns = slices.Compact(m.patterns)
	for _, pattern := range m.patterns {
		m.starts[pattern[0]] = true
		m.longest = max(m.longest, len(pattern))
		m.stride = min(m.stride, len(pattern)-gramLen+1)
	}
	m.grams = make([]gram, 0, len(m.patterns)*m.stride)
	for i, pattern := range m.patterns {
		for offset := range m.stride {
			value := binary.LittleEndian.Uint32([]byte(pattern[offset : offset+gramLen]))
			m.seen[hash(value)/64] |= 1 << (hash(value) % 64)
			bucket := &m.buckets[hash(value)%uint32(len(m.buckets))]
			m.grams = append(m.grams, gram{value, int32(i), int32(offset), *bucket})
			*bucket = int32(len(m.grams))
		}
	}
	return m
}

func hash(value uint32) uint32 {
	return value * 0x9E3779B1 >> (32 - hashBits)
}

// find returns every occurrence of a pattern in data, ordered by start.
func (m *Masker) find(data []byte) []span {
	if len(m.patterns) == 0 {
		return nil
	}
	var found []span
	for at, stride := 0, m.stride; at+gramLen <= len(data); at += stride {
		value := binary.LittleEndian.Uint32(data[at:])
		if h := hash(value); m.seen[h/64]&(1<<(h%64)) != 0 {
			found = m.appendMatches(found, data, at, value)
		}
	}
	slices.SortFunc(found, func(a, b span) int { return a.start - b.start })
	return found
}

func (m *Masker) appendMatches(found []span, data []byte, at int, value uint32) []span {
	for next := m.buckets[hash(value)%uint32(len(m.buckets))]; next != 0; {
		g := m.grams[next-1]
		if next = g.next; g.value != value {
			continue
		}
		pattern := m.patterns[g.pattern]
		start := at - int(g.offset)
		if end := start + len(pattern); start >= 0 && end <= len(data) && string(data[start:end]) == pattern {
			found = append(found, span{start, end})
		}
	}
	return found
}

// unfinished returns where the longest end of data begins that more input could turn into a pattern.
func (m *Masker) unfinished(data []byte) int {
	from := max(0, len(data)-m.longest)
	window := string(data[from:])
	for i := range len(window) {
		if !m.starts[window[i]] {
			continue
		}
		next, isPattern := slices.BinarySearch(m.patterns, window[i:])
		if isPattern {
			next++
		}
		if next < len(m.patterns) && strings.HasPrefix(m.patterns[next], window[i:]) {
			return from + i
		}
	}
	return len(data)
}

// Text returns text with the secrets masked.
func (m *Masker) Text(text string) string {
	stream := Stream{masker: m}
	return string(stream.release([]byte(text), len(text)))
}
