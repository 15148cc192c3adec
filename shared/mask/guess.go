package mask

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

var (
	// secretEndings also count inside a longer word, as in PGPASSWORD.
	secretEndings = []string{
		"PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN", "APIKEY", "SECRETKEY", "ACCESSKEY", "PRIVATEKEY", "SSHPASS",
	}
	secretWords = []string{"PASS", "PW", "PAT", "PASSCODE", "PASSWORDS", "SECRETS", "BEARER", "AUTHORIZATION", "JWT"}
	// pathWords often name a file or a directory instead.
	pathWords = []string{"PWD", "CREDENTIAL", "CREDENTIALS", "CREDS"}
	// weakWords name ordinary things too, as in SORT_KEY.
	weakWords = []string{"KEY", "KEYS", "AUTH", "TOKENS"}
	// stems rule out most names quickly. Each word above holds one.
	stems = []string{"PASS", "PW", "PAT", "SECRET", "TOKEN", "KEY", "BEARER", "AUTH", "JWT", "CRED"}
	// keyKinds make KEY a credential whatever its value.
	keyKinds = []string{
		"API", "SECRET", "ACCESS", "PRIVATE", "ACCOUNT", "AUTH", "ENCRYPTION", "SIGNING", "MASTER", "LICENSE", "CLIENT",
		"APP",
	}
	// descriptions say something about a secret, as in TOKEN_URL.
	descriptions = []string{
		"URL", "URI", "ENDPOINT", "HOST", "FILE", "PATH", "DIR", "SOCK", "ID", "IDS", "NAME", "ARN", "TYPE", "USER",
		"USERNAME", "EMAIL", "HEADER", "PREFIX", "VERSION", "AT", "TTL", "EXPIRY", "COMMAND", "CMD", "ALGORITHM", "REGION",
	}
)

// LooksSecret guesses from the whole words of a name, such as DB_PASS or clientSecret, whether its value is a secret.
func LooksSecret(name, value string) bool {
	upper := strings.ToUpper(name)
	if value == "" || !slices.ContainsFunc(stems, func(stem string) bool { return strings.Contains(upper, stem) }) {
		return false
	}
	words := wordsOf(name)
	switch last := words[len(words)-1]; {
	case isSecretWord(last):
		return true
	case slices.Contains(pathWords, last):
		return name != "PWD" && !isPath(value)
	case last == "KEY" && len(words) > 1 && slices.Contains(keyKinds, words[len(words)-2]):
		return !isPath(value) || !strings.Contains(value, ".")
	case slices.Contains(descriptions, last):
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return isSecretWord(word) || slices.Contains(pathWords, word) || slices.Contains(weakWords, word)
	}) && !isPath(value) && !plainValue().MatchString(value)
}

func isSecretWord(word string) bool {
	return slices.Contains(secretWords, word) ||
		slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(word, ending) })
}

// wordsOf splits a name in snake or camel case into upper-case words, without its digits.
func wordsOf(name string) (words []string) {
	start := -1
	var previous rune
	for at, r := range name + " " {
		if start >= 0 && (!unicode.IsLetter(r) || unicode.IsLower(previous) && unicode.IsUpper(r)) {
			words, start = append(words, strings.ToUpper(name[start:at])), -1
		}
		previous = r
		if start < 0 && unicode.IsLetter(r) {
			start = at
		}
	}
	return words
}

// The patterns are compiled on first use, because every helper process would otherwise pay for them.
func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

const plainWord = `(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{1,15}){0,2}|[A-Z]{1,15}|\d{1,12})`

var (
	// plainValue is a word, a column's name or a list of those, a number or a date.
	plainValue = lazily(
		`^(?:` + plainWord + `(?:(?:[_.:]|, ?)` + plainWord + `){0,5}|` + plainWord + `-` + plainWord + `|[\d.:TZ+-]{1,25})$`)
	pathValue = lazily(`^(?:[A-Za-z]:)?[\w.~ =@/\\-]*[/\\][\w.~ =@/\\-]*$`)
)

// isPath tells a path from base64, which also has slashes, by its dots or its few capitals.
func isPath(value string) bool {
	if !strings.ContainsAny(value, `/\`) {
		return false
	}
	capitals := 0
	for _, r := range value {
		if unicode.IsUpper(r) {
			capitals++
		}
	}
	return (capitals*5 < len(value) || strings.ContainsAny(value, `.\`)) && pathValue().MatchString(value)
}

// minWord is the length of the shortest declared secret that is masked, where it stands as a word.
const minWord = 4

// findWords returns the words in data[from:], and where one begins that more input could complete or make part of
// another.
func findWords(words []string, data []byte, from int) (spans []span, unfinished int) {
	unfinished = len(data)
	for _, word := range words {
		for at := from; ; at++ {
			next := bytes.Index(data[at:], []byte(word))
			if next < 0 {
				break
			}
			at += next
			if startsWord(data, at) && (at+len(word) == len(data) || !isWordByte(data[at+len(word)])) {
				spans = append(spans, span{at, at + len(word)})
			}
		}
		for at := max(from, len(data)-len(word)); at < unfinished; at++ {
			if startsWord(data, at) && string(data[at:]) == word[:len(data)-at] {
				unfinished = at
			}
		}
	}
	return spans, unfinished
}

// startsWord also holds after a colour code, and after an escape such as \n in a quoted string.
func startsWord(data []byte, at int) bool {
	if at == 0 || !isWordByte(data[at-1]) || at > 1 && data[at-2] == '\\' {
		return true
	}
	return data[at-1] == 'm' &&
		bytes.HasSuffix(bytes.TrimRight(data[max(0, at-maxGapBytes):at-1], "0123456789;"), []byte("\x1b["))
}
