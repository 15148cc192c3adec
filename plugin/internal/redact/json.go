package redact

import (
	"bytes"
	"encoding/json"
)

// Value masks a decoded JSON value: its keys, its strings, and those numbers that spell a secret.
func (m *Masker) Value(value any) any {
	switch v := value.(type) {
	case string:
		return m.Text(v)
	case json.Number:
		if masked := m.Text(v.String()); masked != v.String() {
			return masked
		}
	case []any:
		masked := make([]any, len(v))
		for i, item := range v {
			masked[i] = m.Value(item)
		}
		return masked
	case map[string]any:
		masked := make(map[string]any, len(v))
		for key, item := range v {
			masked[m.Text(key)] = m.Value(item)
		}
		return masked
	}
	return value
}

// JSON masks a JSON document and keeps it valid. A document without secrets comes back untouched.
func (m *Masker) JSON(document []byte) ([]byte, error) {
	if len(m.find(document)) == 0 {
		return document, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(m.Value(value))
}
