package transport

import "strings"

// text makes a string fit a protobuf string field, which rejects invalid UTF-8.
func text(s string) string {
	return strings.ToValidUTF8(s, "\uFFFD")
}

func convertAll[From, To any](items []From, convert func(From) To) []To {
	if len(items) == 0 {
		return nil
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func convertValues[From, To any](items map[string]From, convert func(From) To) map[string]To {
	if len(items) == 0 {
		return nil
	}
	converted := make(map[string]To, len(items))
	for key, item := range items {
		converted[text(key)] = convert(item)
	}
	return converted
}

func toBytes(s string) []byte { return []byte(s) }

func toString(b []byte) string { return string(b) }
