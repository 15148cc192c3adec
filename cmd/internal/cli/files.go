package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// stdinName stands for standard input where a path is expected.
const stdinName = "the standard input"

// readText reads a file that a person saved.
func readText(path string) ([]byte, error) {
	file := os.Stdin
	if path != stdinName {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(
		io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), shared.MaxRequestBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > shared.MaxRequestBytes:
		return nil, fmt.Errorf("%s is over the limit of 32 MiB", path)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s is not UTF-8 text; save it with that encoding", path)
	}
	return text, nil
}

// readObject reads a file that holds a JSON object, and returns it both whole and by member.
func readObject(path string) (json.RawMessage, map[string]json.RawMessage, error) {
	text, err := readText(path)
	if err != nil {
		return nil, nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil, fmt.Errorf("%s is empty, but must hold a JSON object", path)
	}
	var members map[string]json.RawMessage
	err = json.Unmarshal(text, &members)
	if err != nil || members == nil {
		return nil, nil, cmp.Or(explainBroken(path, text, err), fmt.Errorf("%s must hold a JSON object, in { and }", path))
	}
	return text, members, nil
}

// explainBroken returns nil unless err is about the syntax.
func explainBroken(path string, text []byte, err error) error {
	syntax, broken := errors.AsType[*json.SyntaxError](err)
	if !broken {
		return nil
	}
	at := max(int(syntax.Offset)-1, 0)
	line := 1 + bytes.Count(text[:at], []byte("\n"))
	column := 1 + utf8.RuneCount(text[bytes.LastIndexByte(text[:at], '\n')+1:at])
	return fmt.Errorf("%s: line %d, column %d: %s", path, line, column, explainSyntax(syntax, text[:at], text[at:]))
}

// explainSyntax names the usual slips, which the parser reports only as an invalid character.
func explainSyntax(err *json.SyntaxError, before, rest []byte) string {
	found, _ := utf8.DecodeRune(rest)
	switch {
	case !strings.HasPrefix(err.Error(), "invalid character"):
		return err.Error()
	case strings.Contains(err.Error(), "escape"):
		return `a backslash in a JSON string must be doubled, as in "C:\\jobs"`
	case (found == '}' || found == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return fmt.Sprintf("JSON allows no trailing comma before %q", found)
	case found == '`':
		return "remove the Markdown code fence around the JSON"
	case found == '/' || found == '#':
		return "JSON allows no comments"
	case strings.ContainsRune("'‘’“”", found):
		return fmt.Sprintf(`found the quote %c, but JSON takes only straight double quotes (")`, found)
	case found >= utf8.RuneSelf:
		return fmt.Sprintf("unexpected character %U, perhaps pasted from a document; type it again", found)
	default:
		return err.Error()
	}
}
