package mask

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"
)

// minPiece is the length under which text is too common to mask.
const minPiece = 6

// forms lists the spellings of a secret that a program is likely to print.
func forms(secret string) []string {
	trimmed := strings.TrimSpace(secret)
	if len(trimmed) < minPiece {
		return nil
	}
	var pieces []string
	hasShortLine := false
	for line := range strings.Lines(trimmed) {
		line = strings.TrimSpace(line)
		if len(line) >= minPiece {
			pieces = append(pieces, line)
		} else if line != "" {
			hasShortLine = true
		}
	}
	all := slices.Clone(pieces)
	if hasShortLine {
		all = append(all, trimmed)
	}
	for _, piece := range slices.Compact(append(pieces, trimmed)) {
		all = append(all, escapedForms(piece)...)
	}
	all = append(all, wordWrappedForms(trimmed)...)
	for _, value := range slices.Compact([]string{secret, trimmed}) {
		all = append(all, base64Forms(value)...)
	}
	return all
}

// wordWrappedForms have a line break in place of one of a passphrase's spaces.
func wordWrappedForms(value string) (all []string) {
	const longestPassphrase = 128
	for at, r := range value {
		if r == ' ' && len(value) <= longestPassphrase {
			all = append(all, value[:at]+"\n"+value[at+1:], value[:at]+" \n"+value[at+1:], value[:at]+"\n"+value[at:])
		}
	}
	return all
}

// xmlForms cover the XML and HTML encoders of common languages.
func xmlForms(value string) (all []string) {
	if !strings.ContainsAny(value, `&<>"'`) {
		return nil
	}
	for _, greater := range []string{">", "&gt;"} {
		base := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", greater).Replace(value)
		for _, quote := range []string{`"`, "&quot;", "&#34;", "&#x22;"} {
			for _, apostrophe := range []string{"'", "&apos;", "&#39;", "&#039;", "&#x27;"} {
				all = append(all, strings.ReplaceAll(strings.ReplaceAll(base, `"`, quote), "'", apostrophe))
			}
		}
	}
	return all
}

var base64ToURL = strings.NewReplacer("+", "-", "/", "_")

func base64Forms(value string) []string {
	var all []string
	// The value alone, and as echo prints it; on one line, and wrapped as base64 and openssl do.
	for _, whole := range []string{value, value + "\n"} {
		encoded := base64.StdEncoding.EncodeToString([]byte(whole))
		all = append(all, encoded, strings.TrimRight(encoded, "="))
		for _, width := range []int{64, 76} {
			for start := 0; len(encoded) > width && start < len(encoded); start += width {
				all = append(all, encoded[start:min(start+width, len(encoded))])
			}
		}
	}
	// Inside longer data the value starts at one of three alignments, and its edge characters mix with its neighbours.
	for shift := range 3 {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, shift), value...))
		all = append(all, encoded[(shift*8+5)/6:(shift+len(value))*8/6])
	}
	for _, form := range all {
		if strings.Contains(form, "+") || strings.Contains(form, "/") {
			all = append(all, base64ToURL.Replace(form))
		}
	}
	return all
}

// escapedForms covers the URL and JSON encoders of common languages, which differ in what they leave alone.
func escapedForms(value string) []string {
	if !strings.ContainsFunc(value, func(r rune) bool { return !isPlain(r) }) {
		return nil
	}
	var all []string
	for _, kept := range []string{"", "~", "~/", "*", "~!*'()", "~$&+=:@", "~$&+,;=", "~!*'();/?:@&=+$,#"} {
		for _, digits := range []string{"0123456789ABCDEF", "0123456789abcdef"} {
			encoded := percentEncode(value, kept, digits)
			all = append(all, encoded, strings.ReplaceAll(encoded, "%20", "+"))
		}
	}
	for _, asciiOnly := range []bool{false, true} {
		for _, alsoEscaped := range []string{"", "<>&", "<>&'+\"`"} {
			for _, format := range []string{`\u%04x`, `\u%04X`} {
				encoded := jsonEncode(value, asciiOnly, alsoEscaped, format)
				all = append(all, encoded, strings.ReplaceAll(encoded, "/", `\/`))
			}
		}
	}
	all = slices.Concat(all, quotedForms(value), xmlForms(value))
	// An encoder that keeps the value as it is adds nothing.
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(form string) bool { return form == value })
}

// quotedForms are the insides of the quotes that Go, Python and shells put around a value, as in the adapter's own
// messages, under "set -x", and from "printf %q" or "declare -p".
func quotedForms(value string) []string {
	quoted := strconv.Quote(value)
	return []string{
		quoted[1 : len(quoted)-1],
		strings.Trim(shellquote.Join(value), "'"),
		strings.ReplaceAll(value, "'", `'\''`),
		strings.ReplaceAll(value, "'", `'"'"'`),
		strings.ReplaceAll(value, "'", "''"),
		backslashed(value, "\"$`\\"),
		backslashed(value, `'\`),
		backslashed(value, `\`),
		backslashed(value, " !\"$&'()*,;<>?[\\]^`{|}"),
		dollarQuoted(value, false),
		dollarQuoted(value, true),
	}
}

func backslashed(value, special string) string {
	out := make([]byte, 0, len(value))
	for _, b := range []byte(value) {
		if strings.IndexByte(special, b) >= 0 {
			out = append(out, '\\')
		}
		out = append(out, b)
	}
	return string(out)
}

// dollarQuoted is bash's $'...', which also escapes all but ASCII in the C locale.
func dollarQuoted(value string, asciiOnly bool) string {
	const special, letters = "'\\\a\b\x1b\f\n\r\t\v", `'\abEfnrtv`
	out := make([]byte, 0, len(value))
	for _, b := range []byte(value) {
		switch short := strings.IndexByte(special, b); {
		case short >= 0:
			out = append(out, '\\', letters[short])
		case b < ' ', b == 0x7f, asciiOnly && b > 0x7f:
			out = fmt.Appendf(out, `\%03o`, b)
		default:
			out = append(out, b)
		}
	}
	return string(out)
}

func isPlain(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_' || r == '.'
}

func percentEncode(value, kept, digits string) string {
	out := make([]byte, 0, 2*len(value))
	for _, b := range []byte(value) {
		if isPlain(rune(b)) || strings.IndexByte(kept, b) >= 0 {
			out = append(out, b)
		} else {
			out = append(out, '%', digits[b>>4], digits[b&15])
		}
	}
	return string(out)
}

func jsonEncode(value string, asciiOnly bool, alsoEscaped, format string) string {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	out := make([]byte, 0, len(value)+8)
	for _, r := range value {
		if isPlain(r) {
			out = append(out, byte(r))
			continue
		}
		short := strings.IndexRune(special, r)
		switch {
		case strings.ContainsRune(alsoEscaped, r), short < 0 && r < ' ', asciiOnly && r > '~':
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, format, unit)
			}
		case short >= 0:
			out = append(out, '\\', letters[short])
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return string(out)
}
