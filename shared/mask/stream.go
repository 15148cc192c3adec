package mask

// Stream masks data that arrives in pieces, wherever they are cut. It holds back only what could be the start of a secret.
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
