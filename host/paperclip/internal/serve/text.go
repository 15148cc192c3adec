package serve

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// Paperclip stores what it is given in Postgres, which takes neither NUL nor half a surrogate pair, and a failed write
// wedges the agent. Everything that goes to the bridge passes through this file.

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
		data = bytes.Map(storableRune, data)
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

// storableRune is for Map, which also turns each invalid byte into the replacement character.
func storableRune(r rune) rune {
	if r == 0 {
		return utf8.RuneError
	}
	return r
}

// storableJSON encodes a value so that every string in it is storable.
func storableJSON(value any) ([]byte, error) {
	encoded, err := json.Marshal(value)
	suspect := func(escape string) bool { return bytes.Contains(encoded, []byte(escape)) }
	if err != nil || utf8.Valid(encoded) && !suspect(`\u0000`) && !suspect(`\ud`) && !suspect(`\uD`) {
		return encoded, err
	}
	// Decoding replaces invalid bytes and lone surrogates.
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		return nil, err
	}
	return json.Marshal(withoutNUL(decoded))
}

func withoutNUL(value any) any {
	switch v := value.(type) {
	case string:
		return strings.Map(storableRune, v)
	case []any:
		for i, item := range v {
			v[i] = withoutNUL(item)
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[strings.Map(storableRune, key)] = withoutNUL(item)
		}
		return clean
	}
	return value
}
