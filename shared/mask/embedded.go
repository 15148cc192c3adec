package mask

import (
	"encoding/json"
	"net/url"
	"regexp"
	"strings"
)

// Connection strings often fail url.Parse, such as those with several hosts, a jdbc: prefix or a raw "#".
var addressPasswords = []func() *regexp.Regexp{
	lazily(`://[^:/@\s]*:([^/\s]+)@`),
	lazily(`://[^:/@\s]*:([^@\s\d][^@\s]*|\d+[^@/\s\d][^@\s]*)@`),
	lazily(`^[^:/@\s]*:(\S+)@(?:tcp|unix)\(`),
}

var addressUser = lazily(`://([^:/@\s]+)(?::[^/@\s]*)?@`)

// looksLikeToken tells a random string from a name.
func looksLikeToken(text string) bool {
	const shortest, fewestChanges = 16, 4
	return len(text) >= shortest && changesOfKind([]byte(text)) >= fewestChanges
}

// isWebhook recognises a URL that lets in whoever knows it.
func isWebhook(name, value string) bool {
	return strings.HasPrefix(value, "http") &&
		(strings.Contains(strings.ToUpper(name), "HOOK") || strings.Contains(value, "hook") || strings.Contains(value, "://hc-ping."))
}

// secretsInPath returns what programs print of a secret URL without its host: its path, if that is more than a few
// words, and the tokens in it and in its query.
func secretsInPath(text string) (found []string) {
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(text, "http://") && !strings.HasPrefix(text, "https://") {
		return nil
	}
	address, err := url.Parse(text)
	if err != nil {
		return nil
	}
	const shortestPath = 12
	path := address.EscapedPath()
	if len(path) >= shortestPath && changesOfKind([]byte(path)) >= 3 {
		found = append(found, path)
	}
	for part := range strings.FieldsFuncSeq(path+"?"+address.RawQuery, func(r rune) bool { return strings.ContainsRune("/?&=", r) }) {
		// A long last segment is one, however it looks.
		if looksLikeToken(part) || len(part) >= 2*shortestPath && strings.HasSuffix(path, part) {
			found = append(found, part)
		}
	}
	return found
}

// pairValue is quoted as libpq, ADO.NET or ODBC would, or else bare.
var pairValue = lazily(`^\s*(?:'((?:[^'\\]|\\.|'')*)'|"((?:[^"]|"")*)"|\{((?:[^}]|\}\})*)\}|(\S*))`)

// passwordsIn finds the passwords of a URL, or of a connection string of key=value pairs.
func passwordsIn(text string) (found []string) {
	if strings.Contains(text, "@") {
		for _, pattern := range addressPasswords {
			for _, match := range pattern().FindAllStringSubmatch(text, -1) {
				found = append(found, match[1])
			}
		}
		for _, match := range addressUser().FindAllStringSubmatch(text, -1) {
			if looksLikeToken(match[1]) {
				found = append(found, match[1])
			}
		}
	}
	for before, after, isPair := strings.Cut(text, "="); isPair; before, after, isPair = strings.Cut(after, "=") {
		before = strings.TrimRight(before, " ")
		separator := strings.LastIndexAny(before, " \t\n;?&,:")
		// No value is needed to rule out most keys.
		if key := before[separator+1:]; LooksSecret(strings.ToLower(key), "?") || LooksSecret(key, "?") {
			value := readPairValue(after, separator >= 0 && strings.ContainsAny(before[separator:separator+1], "?&"),
				strings.Contains(text, ";"))
			if LooksSecret(strings.ToLower(key), value) || LooksSecret(key, value) {
				found = append(found, value)
			}
		}
	}
	for _, password := range found {
		if decoded, err := url.PathUnescape(password); err == nil && decoded != password {
			found = append(found, decoded)
		}
	}
	return found
}

// readPairValue returns the value that rest starts with.
func readPairValue(rest string, inQuery, bySemicolons bool) string {
	const longest = 4096
	rest = rest[:min(len(rest), longest)]
	match := pairValue().FindStringSubmatch(rest)
	value := match[4]
	switch {
	case value == "":
		return match[1] + match[2] + match[3]
	case inQuery:
		value, _, _ = strings.Cut(strings.ReplaceAll(value, ";", "&"), "&")
	case bySemicolons:
		value, _, _ = strings.Cut(rest, ";")
	}
	return strings.TrimSpace(value)
}

// credentialFields finds the secrets inside a JSON document, such as a service account's key.
func credentialFields(text string) []string {
	var document any
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(text, "{") && !strings.HasPrefix(text, "[") || json.Unmarshal([]byte(text), &document) != nil {
		return nil
	}
	return appendCredentials(nil, "", document)
}

func appendCredentials(found []string, name string, value any) []string {
	switch v := value.(type) {
	case string:
		if LooksSecret(name, v) {
			found = append(found, v)
		}
		found = append(found, passwordsIn(v)...)
	case []any:
		for _, item := range v {
			found = appendCredentials(found, name, item)
		}
	case map[string]any:
		for key, item := range v {
			found = appendCredentials(found, key, item)
		}
	}
	return found
}
