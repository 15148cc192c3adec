package mask

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"
)

const (
	// pieceLen is the shortest part of a secret that is masked by itself, if it looks random. One that does not needs
	// plainPieceLen, which is also the least that a secret must have for its parts to count.
	pieceLen, plainPieceLen = 8, 16
	pieceStride             = pieceLen - gramLen + 1
	// seamLen is how much of a secret must stand around a line break, for that to be taken for a wrap.
	seamLen = 6
	// Only so much of a secret is looked for in parts.
	maxPiecedBytes = 4 << 10
	roughBits      = 13
)

// pieces finds the parts of secrets: what is left of one that was wrapped over lines, or cut short.
type pieces struct {
	// grams has a bit for the hash of each 4 bytes of a secret.
	grams []uint64
	shift uint32
	// rough is a coarser table of them, with a byte for each, which is quicker to look up.
	rough [1 << roughBits]byte
	// windows has each pieceLen bytes of a long secret, and whether they look random. seams has each seamLen bytes of any.
	windows map[uint64]bool
	seams   map[uint64]bool
	// needsLength is true when a part must have plainPieceLen, however it looks.
	needsLength bool
	// pairs has a bit for each two bytes that are neighbours in a secret.
	pairs [1 << 16 / 64]uint64
}

// ownPart returns the part of a secret that ordinary text is unlikely to share.
func ownPart(secret string) string {
	secret = strings.TrimSpace(secret)
	switch {
	case strings.HasPrefix(secret, "eyJ") && strings.Count(secret, ".") == 2: // A JSON Web Token's signature.
		return secret[strings.LastIndexByte(secret, '.')+1:]
	case strings.Contains(secret, "\n"),
		strings.Contains(secret, "://"),
		len(passwordsIn(secret)) > 0,
		strings.HasPrefix(secret, "{"):
		return "" // Its lines, or the credentials in it, are secrets of their own.
	default:
		return secret[:min(len(secret), maxPiecedBytes)]
	}
}

func newPieces(secrets []string) *pieces {
	total := 0
	var parts []string
	for _, secret := range secrets {
		if part := ownPart(secret); len(part) >= minPiece {
			parts, total = append(parts, part), total+len(part)
		}
	}
	p := &pieces{windows: make(map[uint64]bool, total), seams: make(map[uint64]bool, total)}
	const bitsPerGram = 512
	tableBits := min(max(bits.Len(uint(total*bitsPerGram)), minTableBits), maxTableBits+2)
	p.shift, p.grams = uint32(32-tableBits), make([]uint64, 1<<tableBits/64)
	for _, part := range parts {
		p.add([]byte(part))
	}
	return p
}

func (p *pieces) add(secret []byte) {
	// The words of a path or a host name come up in ordinary text.
	isName := bytes.ContainsAny(secret, "/.:")
	for at := range len(secret) - 1 {
		rest := secret[at:]
		pair := binary.LittleEndian.Uint16(rest)
		p.pairs[pair/64] |= 1 << (pair % 64)
		if len(rest) >= gramLen {
			slot := hash(binary.LittleEndian.Uint32(rest)) >> p.shift
			p.grams[slot/64] |= 1 << (slot % 64)
			p.rough[roughSlot(rest)] = 1
		}
		if len(rest) >= seamLen {
			p.seams[packed(rest[:seamLen])] = true
		}
		if len(rest) >= pieceLen && len(secret) >= plainPieceLen {
			if changes := changesOfKind(rest[:pieceLen]); changes > 0 || !isName {
				p.windows[packed(rest[:pieceLen])] = changes >= 2
			}
		}
	}
}

func packed(data []byte) uint64 {
	var padded [8]byte
	copy(padded[:], data)
	return binary.LittleEndian.Uint64(padded[:])
}

// changesOfKind counts the steps between digits and letters, and from a small letter to a capital. Words have few.
func changesOfKind(text []byte) (changes int) {
	for i := 1; i < len(text); i++ {
		a, b := text[i-1], text[i]
		if isWordByte(a) && isWordByte(b) && (isDigit(a) != isDigit(b) || a >= 'a' && b <= 'Z') {
			changes++
		}
	}
	return changes
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func isWordByte(b byte) bool { return isDigit(b) || 'a' <= b|0x20 && b|0x20 <= 'z' }

func (p *pieces) hasGram(data []byte) bool {
	slot := hash(binary.LittleEndian.Uint32(data)) >> (p.shift & 31)
	return p.grams[slot/64]&(1<<(slot%64)) != 0
}

func roughSlot(gram []byte) uint32 { return hash(binary.LittleEndian.Uint32(gram)) >> (32 - roughBits) }

// skip passes over the strides that have no gram of a secret. All output goes through here, so it takes four at a time.
func (p *pieces) skip(data []byte, at int) int {
	for ; at+4*pieceStride <= len(data); at += 4 * pieceStride {
		block := (*[4 * pieceStride]byte)(data[at:])
		if p.rough[roughSlot(block[:])]|p.rough[roughSlot(block[pieceStride:])]|p.rough[roughSlot(block[2*pieceStride:])]|p.rough[roughSlot(block[3*pieceStride:])] != 0 {
			break
		}
	}
	return at
}

// find returns the parts that reach into data[from:], and where one begins that more input could extend, or len(data).
func (p *pieces) find(data []byte, from int) (spans []span, unfinished int) {
	unfinished = len(data)
	if len(p.windows) == 0 {
		return nil, unfinished
	}
	// Each part covers one of the grams that start at multiples of the stride.
	done := max(0, from-plainPieceLen)
	for at := p.skip(data, done); at+gramLen <= len(data); at = p.skip(data, at+pieceStride) {
		if !p.hasGram(data[at:]) {
			continue
		}
		for start := max(done, at+gramLen-pieceLen); start <= at; start = max(start+1, done) {
			end, isRandom := p.follow(data, start)
			if end == start {
				continue
			}
			done = end - pieceLen + 1
			if end == len(data) {
				unfinished = max(start, from)
			}
			if end > from && (isRandom && !p.needsLength || end-start >= plainPieceLen) {
				spans = append(spans, span{start, end})
			}
		}
	}
	// Holding back every end that a secret has somewhere would delay ordinary output.
	if last := len(data) - gramLen; last >= 0 && p.hasGram(data[last:]) && changesOfKind(data[last:]) > 0 {
		unfinished = min(unfinished, max(from, len(data)-pieceLen+1))
	}
	return spans, unfinished
}

// follow returns the end of the windows that follow one another from start, and whether any looks random.
func (p *pieces) follow(data []byte, start int) (end int, isRandom bool) {
	end = start
	for at := start; at+pieceLen <= len(data); at++ {
		random, isKnown := p.windows[binary.LittleEndian.Uint64(data[at:])]
		if !isKnown {
			break
		}
		end, isRandom = at+pieceLen, isRandom || random
	}
	return end, isRandom
}

// isWrap reports whether a secret may go on across a line break. after is empty while the next line has not begun.
func (p *pieces) isWrap(before, after []byte) bool {
	switch {
	case len(before) == 0:
		return false
	case len(after) > 0:
		if pair := uint16(before[len(before)-1]) | uint16(after[0])<<8; p.pairs[pair/64]&(1<<(pair%64)) == 0 {
			return false
		}
	}
	if len(after) < seamLen-1 && len(before) >= gramLen && p.hasGram(before[len(before)-gramLen:]) {
		return true
	}
	var seam [seamLen]byte
	for taken := max(1, seamLen-len(after)); taken < seamLen && taken <= len(before); taken++ {
		copy(seam[copy(seam[:], before[len(before)-taken:]):], after)
		if p.seams[packed(seam[:])] {
			return true
		}
	}
	return false
}
