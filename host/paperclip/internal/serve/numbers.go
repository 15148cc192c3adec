package serve

import (
	"bytes"
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// JavaScript would round some numbers of a result. In a session they travel as {"$number": "DIGITS"}, and come back as numbers.

const numberKey = "$number"

var wrappedNumber = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\{"\$number":"(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)"\}`)
})

func wrapNumbers(document json.RawMessage) json.RawMessage {
	return replaceInexact(document, func(digits string) any { return map[string]string{numberKey: digits} })
}

// unwrapNumbers takes JSON as JavaScript writes it. Inside a string its quotes are escaped, and so never match.
func unwrapNumbers(document json.RawMessage) json.RawMessage {
	if !bytes.Contains(document, []byte(numberKey)) {
		return document
	}
	return wrappedNumber().ReplaceAll(document, []byte("$1"))
}

func numbersAsText(document json.RawMessage) json.RawMessage {
	return replaceInexact(document, func(digits string) any { return digits })
}

func isInexact(number json.Number) bool {
	const mostDigits = 17
	value, err := number.Float64()
	if !strings.ContainsAny(number.String(), ".eE") {
		return err != nil || math.Abs(value) >= 1<<53
	}
	mantissa, _, _ := strings.Cut(strings.ToLower(number.String()), "e")
	return err != nil || len(strings.Trim(strings.ReplaceAll(mantissa, ".", ""), "-0")) > mostDigits
}

func replaceInexact(document json.RawMessage, replacement func(digits string) any) json.RawMessage {
	if !mayHaveInexact(gjson.ParseBytes(document)) {
		return document
	}
	var replace func(value any) any
	replace = func(value any) any {
		switch v := value.(type) {
		case json.Number:
			if isInexact(v) {
				return replacement(v.String())
			}
		case []any:
			for i, item := range v {
				v[i] = replace(item)
			}
		case map[string]any:
			for key, item := range v {
				v[key] = replace(item)
			}
		}
		return value
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return document
	}
	encoded, _ := json.Marshal(replace(value)) // It was decoded from JSON.
	return encoded
}

// mayHaveInexact spares most results the decoding of their output. It says yes to what is nested, which is seldom large.
func mayHaveInexact(object gjson.Result) bool {
	for _, value := range object.ForEach {
		if value.Type == gjson.JSON || value.Type == gjson.Number && isInexact(json.Number(value.Raw)) {
			return true
		}
	}
	return false
}
