package mask

import (
	"bytes"
	"fmt"

	"github.com/tidwall/gjson"
)

const pieceBytes = 64 << 10

// JSON masks a valid JSON document, keeps it valid, and changes no byte outside the values that hold a secret. A guess
// changes no key and no number. A number that spells a declared secret becomes a string.
func (m *Masker) JSON(document []byte) []byte {
	// The usual escapes of a secret are patterns themselves. These can hide one until they are decoded.
	if !m.Holds(document) && !bytes.Contains(document, []byte(`\u`)) && !bytes.Contains(document, []byte(`\\`)) {
		return document
	}
	var out []byte
	copied := 0
	for at := 0; at < len(document); {
		token := nextToken(document[at:])
		if len(token) >= minWord && (len(token) > pieceBytes || m.Holds(decode(inside(token)))) {
			masker := m
			if isKey := bytes.HasPrefix(bytes.TrimLeft(document[at+len(token):], " \t\r\n"), []byte(":")); isKey ||
				token[0] != '"' {
				masker = m.Declared()
			}
			if out == nil {
				out = make([]byte, 0, len(document)+len(Mark))
			}
			out, copied = masker.appendToken(append(out, document[copied:at]...), token), at+len(token)
		}
		at += len(token)
	}
	if out == nil {
		return document
	}
	return append(out, document[copied:]...)
}

// nextToken returns the string or number that rest starts with, or else one byte.
func nextToken(rest []byte) []byte {
	if rest[0] != '"' {
		return rest[:max(1, len(rest)-len(bytes.TrimLeft(rest, "0123456789+-.eE")))]
	}
	for end := 1; end < len(rest); end++ {
		switch rest[end] {
		case '\\':
			end++
		case '"':
			return rest[:end+1]
		}
	}
	return rest
}

// inside returns a string without its quotes, and a number as it is.
func inside(token []byte) []byte {
	if token[0] == '"' {
		return token[1 : len(token)-1]
	}
	return token
}

func decode(escaped []byte) []byte {
	if bytes.IndexByte(escaped, '\\') < 0 {
		return escaped
	}
	return []byte(gjson.Parse(`"` + string(escaped) + `"`).Str)
}

// appendToken decodes and masks a piece at a time, so that a huge string is not copied several times over.
func (m *Masker) appendToken(out, token []byte) []byte {
	const longestEscape = len(`\ud83d\ude00`)
	start, stream := len(out), m.Stream()
	out = append(out, '"')
	for rest := inside(token); len(rest) > 0; {
		end := min(len(rest), pieceBytes)
		for end < len(rest) && bytes.IndexByte(rest[end-longestEscape:end], '\\') >= 0 {
			end++
		}
		out, rest = appendEscaped(out, stream.Next(decode(rest[:end]))), rest[end:]
	}
	out = append(appendEscaped(out, stream.Flush()), '"')
	if !stream.masked {
		return append(out[:start], token...)
	}
	return out
}

// appendEscaped, unlike package json, takes text that is cut inside a character.
func appendEscaped(out, text []byte) []byte {
	for _, b := range text {
		switch {
		case b == '"', b == '\\':
			out = append(out, '\\', b)
		case b == '\n':
			out = append(out, `\n`...)
		case b < ' ':
			out = fmt.Appendf(out, `\u%04x`, b)
		default:
			out = append(out, b)
		}
	}
	return out
}
