package redact

// Stream masks data that arrives in pieces. However the data is cut, the pieces that come out add up to the same text.
type Stream struct {
	masker  *Masker
	held    []byte // an end of the input that may be the start of a secret
	covered int    // how much of held the last mask already stands for
	joined  []byte
	out     []byte
}

// Stream starts a stream.
func (m *Masker) Stream() *Stream {
	return &Stream{masker: m}
}

// Next takes a piece and returns what is now safe to show, valid until the next call.
func (s *Stream) Next(piece []byte) []byte {
	if len(s.held) > 0 {
		s.joined = append(append(s.joined[:0], s.held...), piece...)
		piece = s.joined
	}
	settled := s.masker.unfinished(piece)
	s.held = append(s.held[:0], piece[settled:]...)
	return s.release(piece, settled)
}

// Flush ends the stream and returns what was held back.
func (s *Stream) Flush() []byte {
	rest := s.held
	s.held = nil
	return s.release(rest, len(rest))
}

// release masks data[:settled]. Occurrences that overlap become one mask.
func (s *Stream) release(data []byte, settled int) []byte {
	spans := s.masker.find(data)
	if len(spans) == 0 && s.covered == 0 {
		return data[:settled]
	}
	s.out = s.out[:0]
	done := s.covered
	for _, secret := range spans {
		if secret.start >= settled {
			break
		}
		if secret.start >= done {
			s.out = append(append(s.out, data[done:secret.start]...), Mask...)
		}
		done = max(done, secret.end)
	}
	if done < settled {
		s.out = append(s.out, data[done:settled]...)
	}
	s.covered = max(0, done-settled)
	return s.out
}
