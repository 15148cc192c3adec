package serve

import (
	"bytes"
	"unicode/utf8"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
)

// Paperclip drops the middle of a log chunk of more than 64 Ki characters.
const maxChunkBytes = 64 << 10

// textStream turns bytes that are cut anywhere into chunks of storable text.
type textStream struct {
	partial []byte
	emit    func(chunk []byte)
}

func (s *textStream) write(data []byte) {
	if len(s.partial) > 0 && len(data) > 0 {
		data, s.partial = append(s.partial, data...), nil
	}
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				data, s.partial = data[:start], bytes.Clone(data[start:])
			}
			break
		}
	}
	s.emitAll(data)
}

func (s *textStream) flush() {
	s.emitAll(s.partial)
	s.partial = nil
}

func (s *textStream) emitAll(data []byte) {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		data = bytes.Map(client.StorableRune, data)
	}
	for len(data) > 0 {
		end := min(len(data), maxChunkBytes)
		for end < len(data) && !utf8.RuneStart(data[end]) {
			end--
		}
		s.emit(data[:end])
		data = data[end:]
	}
}
