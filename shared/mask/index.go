package mask

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"
)

const (
	gramLen   = 4
	maxStride = 12
	// The tables have slotsPerGram slots for each entry, within these powers of two.
	slotsPerGram, minTableBits, maxTableBits = 32, 12, 21
)

// index finds any of a set of patterns, at a speed that hardly depends on their number or length.
//
// Every pattern is at least stride+3 bytes long, so each occurrence covers one of the 4-byte grams that start at
// multiples of stride. Looking up only those skips most of the input, and needs no automaton to be built for each run.
type index struct {
	patterns        []string // sorted
	longest, stride int
	shift           uint32
	// offsets has, for the hash of a gram, a bit for each offset at which some pattern may have it.
	offsets []uint16
	// heads has a bit for the hash of each pattern's first minPiece bytes.
	heads []uint8
}

func newIndex(patterns []string) *index {
	patterns = slices.DeleteFunc(patterns, func(pattern string) bool { return len(pattern) < minPiece })
	slices.Sort(patterns)
	x := &index{patterns: slices.Compact(patterns), stride: maxStride}
	if len(x.patterns) == 0 {
		return x
	}
	for _, pattern := range x.patterns {
		x.longest, x.stride = max(x.longest, len(pattern)), min(x.stride, len(pattern)-gramLen+1)
	}
	tableBits := min(max(bits.Len(uint(len(x.patterns)*x.stride*slotsPerGram)), minTableBits), maxTableBits)
	x.shift, x.offsets, x.heads = uint32(32-tableBits), make([]uint16, 1<<tableBits), make([]uint8, 1<<tableBits/8)
	for _, pattern := range x.patterns {
		start := []byte(pattern[:min(len(pattern), maxStride+gramLen)])
		head := x.headSlot(start)
		x.heads[head/8] |= 1 << (head % 8)
		for offset := range x.stride {
			x.offsets[hash(binary.LittleEndian.Uint32(start[offset:]))>>x.shift] |= 1 << offset
		}
	}
	return x
}

func hash(value uint32) uint32 { return value * 0x9E3779B1 }

func (x *index) headSlot(data []byte) uint32 {
	return hash(hash(binary.LittleEndian.Uint32(data))^binary.LittleEndian.Uint32(data[minPiece-gramLen:])) >> x.shift
}

// find returns the longest pattern at each place in data[from:] that has one, and the first place from which the rest
// of data is the beginning of a longer pattern, or len(data).
func (x *index) find(data []byte, from int) (spans []span, unfinished int) {
	unfinished = len(data)
	if len(x.patterns) == 0 {
		return nil, unfinished
	}
	offsets, shift, stride := x.offsets, x.shift&31, x.stride
	for at := x.skip(data, from); at+gramLen <= len(data); at = x.skip(data, at+stride) {
		for candidates := offsets[hash(binary.LittleEndian.Uint32(data[at:]))>>shift]; candidates != 0; candidates &= candidates - 1 {
			start := at - bits.TrailingZeros16(candidates)
			if start < from || start+minPiece > len(data) {
				continue
			}
			if head := x.headSlot(data[start:]); x.heads[head/8]&(1<<(head%8)) == 0 {
				continue
			}
			if length := x.longestAt(data[start:]); length > 0 {
				spans = append(spans, span{start, start + length})
			}
			if start < unfinished && x.continues(data[start:]) {
				unfinished = start
			}
		}
	}
	// An end this short may lie between two grams.
	for start := max(from, len(data)-stride-gramLen); start < unfinished; start++ {
		if x.continues(data[start:]) {
			return spans, start
		}
	}
	return spans, unfinished
}

// skip passes over the grams that no pattern has. It is a loop of its own, so that all it needs stays in registers.
func (x *index) skip(data []byte, at int) int {
	offsets, shift, stride := x.offsets, x.shift&31, x.stride
	for at+gramLen <= len(data) && offsets[hash(binary.LittleEndian.Uint32(data[at:at+gramLen]))>>shift] == 0 {
		at += stride
	}
	return at
}

// after returns the index of the first pattern that sorts after text.
func (x *index) after(text []byte) int {
	return sort.Search(len(x.patterns), func(i int) bool { return x.patterns[i] > string(text) })
}

// longestAt returns the length of the longest pattern that text starts with, or 0.
func (x *index) longestAt(text []byte) int {
	for len(text) >= minPiece {
		next := x.after(text)
		if next == 0 {
			break
		}
		// Any pattern that text starts with is also a start of the one that sorts just before text.
		pattern, common := x.patterns[next-1], 0
		for common < len(pattern) && common < len(text) && pattern[common] == text[common] {
			common++
		}
		if common == len(pattern) {
			return common
		}
		text = text[:common]
	}
	return 0
}

// continues reports whether text is the beginning of a longer pattern.
func (x *index) continues(text []byte) bool {
	if len(text) >= x.longest {
		return false
	}
	next := x.after(text)
	return next < len(x.patterns) && len(x.patterns[next]) > len(text) && x.patterns[next][:len(text)] == string(text)
}
