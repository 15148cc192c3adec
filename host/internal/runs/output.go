package runs

import (
	"bytes"
	"cmp"
	"slices"
)

const (
	keptOutputBytes       = 64 << 10
	journalledOutputBytes = 2 << 10
	// followedOutputBytes is how far a follower may fall behind before it misses some. It never slows the run.
	followedOutputBytes = 4 << 20
	// Writes are joined up to joinBytes, and there are at most maxChunks, so that tiny ones take little memory.
	joinBytes, maxChunks = 4 << 10, 4096
)

// chunk is a stretch of one stream.
type chunk struct {
	Stderr bool   `json:"stderr,omitempty"`
	Data   []byte `json:"data"`
	// end is how many bytes both streams had carried when it was whole.
	end int64
}

// output is the end of each of a run's two streams. Neither pushes the other out, so a traceback outlasts a long log.
// Bytes that it has handed out never change.
type output struct {
	stdout, stderr stream
	total          int64
	followers      int
}

type stream struct {
	chunks []chunk
	kept   int
	total  int
}

func (o *output) add(stderr bool, data []byte) {
	if len(data) == 0 {
		return
	}
	s, limit := &o.stdout, keptOutputBytes
	if stderr {
		s = &o.stderr
	}
	if o.followers > 0 {
		limit = followedOutputBytes
	}
	start := o.total
	s.total += len(data)
	o.total += int64(len(data))
	if len(data) >= limit {
		clear(s.chunks)
		s.chunks, s.kept, data = s.chunks[:0], 0, data[len(data)-limit:]
	}
	if last := len(s.chunks) - 1; last >= 0 && s.chunks[last].end == start &&
		len(s.chunks[last].Data)+len(data) <= joinBytes {
		s.chunks[last] = chunk{stderr, append(s.chunks[last].Data, data...), o.total}
	} else {
		s.chunks = append(s.chunks, chunk{stderr, bytes.Clone(data), o.total})
	}
	s.kept += len(data)
	for len(s.chunks) > maxChunks || s.kept-len(s.chunks[0].Data) >= limit {
		s.kept -= len(s.chunks[0].Data)
		s.chunks[0], s.chunks = chunk{}, s.chunks[1:]
	}
}

// since returns in order what is kept from a position on, at most so many bytes of each stream, and how much is
// missing.
func (o *output) since(position, most int64) (chunks []chunk, skipped int64) {
	skipped = o.total - position
	for _, s := range []stream{o.stdout, o.stderr} {
		room := most
		for _, c := range slices.Backward(s.chunks) {
			wanted := min(room, c.end-position, int64(len(c.Data)))
			if wanted <= 0 {
				break
			}
			c.Data = c.Data[int64(len(c.Data))-wanted:]
			chunks, room, skipped = append(chunks, c), room-wanted, skipped-wanted
		}
	}
	slices.SortFunc(chunks, func(a, b chunk) int { return cmp.Compare(a.end, b.end) })
	return chunks, skipped
}

// last returns at most so many bytes of the stream's end, and whether anything came before them.
func (s stream) last(most int) (data []byte, cut bool) {
	for _, c := range s.chunks {
		data = append(data, c.Data...)
	}
	data = data[max(0, len(data)-most):]
	return data, s.total > len(data)
}
