package cli

import (
	"strings"
	"testing"
)

const refused = "refused"

var dotenvValues = map[string]string{
	`plain`:                "plain",
	`two words # note`:     "two words",
	`pa$s#1`:               "pa$s#1",
	`C:\dir\new`:           `C:\dir\new`,
	`it's`:                 "it's",
	"a`b`":                 "a`b`",
	`"a \"b\" # c" # note`: `a "b" # c`,
	`"one\ntwo"`:           "one\ntwo",
	`"it's"`:               "it's",
	`"a\\'"`:               `a\'`,
	`'a "b" \n'`:           `a "b" \n`,
	`'C:\dir\'`:            `C:\dir\`,
	`''`:                   "",
	"`ticks`":              refused,
	"`one\ntwo`":           refused,
	`"it\'s"`:              refused,
	`'it\'s'`:              refused,
	`'a\'#b'`:              refused,
	`'a\' # b'`:            refused,
	`'it''s'`:              refused,
	`"a" "b"`:              refused,
	`"""a"""`:              refused,
	`"open`:                refused,
	`“curly”`:              refused,
	`#value`:               refused,
}

func TestDotenvValueIsRightOrRefusedWithItsLine(t *testing.T) {
	for text, want := range dotenvValues {
		values, err := parseDotenv("file", "FIRST=1\nA="+text+"\n")
		if want == refused && (err == nil || !strings.HasPrefix(err.Error(), "file: line 2: ")) ||
			want != refused && (err != nil || values["A"] != want) {
			t.Errorf("A=%s gave %q, %v; want %q", text, values["A"], err, want)
		}
	}
}

func FuzzDotenv(f *testing.F) {
	for text := range dotenvValues {
		f.Add(text)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, value string) {
		if _, err := parseDotenv("file", "A=made-up"+value); err != nil && !strings.HasPrefix(err.Error(), "file: line ") {
			t.Fatal(err)
		}
		value = strings.ToValidUTF8(value, "")
		if values, err := parseDotenv("file", `A="`+quote.Replace(value)+`"`); err != nil || values["A"] != value {
			t.Fatalf("%q came back as %q, %v", value, values["A"], err)
		}
	})
}
