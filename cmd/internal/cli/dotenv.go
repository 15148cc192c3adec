package cli

import (
	"fmt"
	"regexp"
	"strings"
)

// A secrets file needs three things that the dotenv libraries do otherwise: names are secret ids, so they have hyphens
// and may start with a digit; "$" in a value is never expanded; and an error never quotes the file.
var (
	dotenvSkipped = regexp.MustCompile(`^(\s|#.*)*`)
	dotenvEntry   = regexp.MustCompile(`^(?:export[ \t]+)?([\pL\pN_./-]+)[ \t]*=[ \t]*` +
		`(?:"((?s:[^"\\]|\\.)*)"[ \t]*(?:#.*)?|'([^']*)'[ \t]*(?:#.*)?|([^"'“‘\s].*)?)(?:\n|$)`)
	dotenvComment = regexp.MustCompile(`[ \t]#.*`)
	dotenvEscapes = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\\`, `\`, `\$`, `$`)
	lineEndings   = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

func readDotenv(path string) (map[string]string, error) {
	data, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseDotenv(path, lineEndings.Replace(string(data)))
}

func parseDotenv(path, text string) (map[string]string, error) {
	values := map[string]string{}
	for rest := text; ; {
		rest = rest[len(dotenvSkipped.FindString(rest)):]
		if rest == "" {
			return values, nil
		}
		complain := func(format string, args ...any) error {
			return fmt.Errorf("%s: line %d: %s", path, 1+strings.Count(text[:len(text)-len(rest)], "\n"), fmt.Sprintf(format, args...))
		}
		entry := dotenvEntry.FindStringSubmatch(rest)
		if entry == nil {
			return nil, complain("expected NAME=value, with any quotes straight and closed")
		}
		name, doubleQuoted, singleQuoted, bare := entry[1], entry[2], entry[3], entry[4]
		if strings.HasPrefix(bare, "#") {
			return nil, complain("%s has a comment or a value that starts with #; put the value in quotes", name)
		}
		if spelling := disputedQuoting(entry[0], doubleQuoted, singleQuoted, bare); spelling != "" {
			return nil, complain("%s has %s, which dotenv libraries read differently; put the value in double quotes, with a plain ' and with \\\\ for a backslash", name, spelling)
		}
		value := dotenvEscapes.Replace(doubleQuoted) + singleQuoted + strings.TrimSpace(dotenvComment.ReplaceAllString(bare, ""))
		if earlier, repeated := values[name]; repeated && earlier != value {
			return nil, complain("%s is set a second time, to another value; keep one", name)
		}
		values[name] = value
		rest = rest[len(entry[0]):]
	}
}

// disputedQuoting names quoting that some libraries take for part of the value, and others do not.
func disputedQuoting(entry, doubleQuoted, singleQuoted, bare string) string {
	switch {
	case strings.HasPrefix(bare, "`"):
		return "a backtick for a quote"
	case strings.Contains(strings.ReplaceAll(doubleQuoted, `\\`, ""), `\'`), strings.HasSuffix(singleQuoted, `\`) && strings.Count(entry, "'") > 2:
		return `\' between quotes`
	default:
		return ""
	}
}
