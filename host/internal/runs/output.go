package runs

import (
	"bytes"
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
}

// output is the end of a run's two streams, in order. Bytes that it has handed out never change.
type output struct {
	chunks      []chunk
	kept, total int64
	followers   int
}

func (o *output) add(stderr bool, data []byte) {
	if len(data) == 0 {
		return
	}
	limit := keptOutputBytes
	if o.followers > 0 {
		limit = followedOutputBytes
	}
	o.total += int64(len(data))
	if len(data) >= limit {
		clear(o.chunks)
		o.chunks, o.kept, data = o.chunks[:0], 0, data[len(data)-limit:]
	}
	if last := len(o.chunks) - 1; last >= 0 && o.chunks[last].Stderr == stderr && len(o.chunks[last].Data)+len(data) <= joinBytes {
		o.chunks[last].Data = append(o.chunks[last].Data, data...)
	} else {
		o.chunks = append(o.chunks, chunk{stderr, bytes.Clone(data)})
	}
	o.kept += int64(len(data))
	for len(o.chunks) > maxChunks || o.kept-int64(len(o.chunks[0].Data)) >= int64(limit) {
		o.kept -= int64(len(o.chunks[0].Data))
		o.chunks[0], o.chunks = chunk{}, o.chunks[1:]
	}
}

// since returns what is kept from a position on, how much before that is gone, and the position after it.
func (o *output) since(position int64) (chunks []chunk, skipped, next int64) {
	wanted := min(o.total-position, o.kept)
	for _, c := range slices.Backward(o.chunks) {
		if wanted <= 0 {
			break
		}
		chunks = append(chunks, chunk{c.Stderr, c.Data[max(0, int64(len(c.Data))-wanted):]})
		wanted -= int64(len(c.Data))
	}
	slices.Reverse(chunks)
	return chunks, max(0, o.total-o.kept-position), o.total
}
