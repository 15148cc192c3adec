// Package storable makes text fit for Paperclip's Postgres, which takes neither NUL nor half a surrogate pair. A write that
// fails there wedges the agent.
package storable

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// Rune is for Map, which also turns each invalid byte into the replacement character.
func Rune(r rune) rune {
	if r == 0 {
		return utf8.RuneError
	}
	return r
}

// JSON encodes a value so that every string in it is storable.
func JSON(value any) ([]byte, error) {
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
		return strings.Map(Rune, v)
	case []any:
		for i, item := range v {
			v[i] = withoutNUL(item)
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[strings.Map(Rune, key)] = withoutNUL(item)
		}
		return clean
	}
	return value
}
