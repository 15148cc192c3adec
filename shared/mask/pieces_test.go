package mask

import (
	"encoding/xml"
	"html"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var anyToken = rapid.StringMatching(`([G-Z][g-z][0-9]){8,20}`)

func streamed(t *rapid.T, m *Masker, text string) string {
	stream := m.Stream()
	var got []byte
	for rest := []byte(text); len(rest) > 0; {
		n := rapid.IntRange(1, len(rest)).Draw(t, "size")
		got, rest = append(got, stream.Next(rest[:n])...), rest[n:]
	}
	return string(append(got, stream.Flush()...))
}

func TestNoPartOfAWrappedOrCutSecretIsLeft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := anyToken.Draw(t, "secret")
		text := strings.Repeat("a", rapid.IntRange(0, 30).Draw(t, "before")) + " " + secret + " b"
		switch rapid.IntRange(0, 2).Draw(t, "way") {
		case 0:
			var lines []string
			for line := range slices.Chunk([]byte(text), rapid.IntRange(pieceLen, 40).Draw(t, "width")) {
				lines = append(lines, string(line))
			}
			text = strings.Join(lines, rapid.SampledFrom([]string{"\n", "\r\n", "\n    ", " │\n│ ", "\\\n"}).Draw(t, "break"))
		case 1:
			text = secret[:rapid.IntRange(pieceLen, len(secret)-1).Draw(t, "kept")] + "..."
		default:
			text = "..." + secret[rapid.IntRange(1, len(secret)-pieceLen).Draw(t, "dropped"):]
		}
		for _, got := range []string{New(secret).Text(text), streamed(t, New(secret), text)} {
			for at := range len(secret) - pieceLen + 1 {
				if strings.Contains(got, secret[at:at+pieceLen]) {
					t.Fatalf("%q became %q", text, got)
				}
			}
		}
	})
}

func TestShortSecretIsFoundAcrossALineBreak(t *testing.T) {
	for _, secret := range []string{"made-up-Pw44", "made up pass phrase"} {
		for at := 1; at < len(secret); at++ {
			for _, text := range []string{secret[:at] + "\n" + secret[at:], secret[:at] + "\n" + strings.TrimPrefix(secret[at:], " ")} {
				if got := New(secret).Text("a " + text + " b"); strings.ContainsAny(got, "mudP4hs") {
					t.Errorf("%q became %q", text, got)
				}
			}
		}
	}
}

func TestOrdinaryTextIsLeftAlone(t *testing.T) {
	known := []string{
		"postgres://etl:made-up-Pw4471@warehouse.internal.example.test/orders",
		"https://api.example.test/v1/customers",
		"49173",
		"sk-ant-api03-Zq81HvT0pLw4Xc7RbN2yUe5s",
		"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZ2VudC0xIn0.Gf3Ki6MtVh8WxC1zQr4En7Ya",
	}
	word := rapid.OneOf(rapid.StringMatching(`[a-z]{1,12}|[0-9a-f]{40}|[0-9]{6,12}`), rapid.SampledFrom([]string{
		"warehouse.internal.example.test", "/orders", "/v1/customers", "sk-ant-api03-", "eyJhbGciOiJIUzI1NiJ9", "9491730",
		"made-up", "2030-01-31T09:00:00Z",
	}))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(word).Draw(t, "words"),
			rapid.SampledFrom([]string{" ", "\n", ","}).Draw(t, "between")) + "\n"
		m := New(append(known, anyToken.Draw(t, "secret"))...)
		if got := streamed(t, m, text); got != text || m.CheckFile([]byte(text)) != nil {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func TestShortDeclaredSecretIsMaskedAsAWord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const text, want = "49173 pin=49173, \x1b[1m49173\x1b[0m 9491730 491731 abc 49173",
			"*** pin=***, \x1b[1m***\x1b[0m 9491730 491731 abc ***"
		if got := streamed(t, New("49173", "abc"), text); got != want {
			t.Fatalf("got %q", got)
		}
	})
	if got := string(New("49173").Declared().JSON([]byte(`{"at":"49173"}`))); got != `{"at":"49173"}` {
		t.Errorf("a session became %s", got)
	}
}

func TestSecretsInAURL(t *testing.T) {
	const token = "madeUpZq81HvT0pLw4Xc7RbN2yUe5s"
	guessed := New().WithGuesses(maps.All(map[string]string{
		"REPO":             "https://" + token + "@git.example.test/a.git",
		"OTHER":            "https://deploy-bot@git.example.test/a.git",
		"CHAT_WEBHOOK_URL": "https://chat.example.test/services/T1/B2/Gf3Ki6MtVh8WxC1zQr4En7Ya",
		"DOCS_URL":         "https://example.test/commit/0a1b2c3d4e5f6a7b8c9d",
	}))
	for text, want := range map[string]string{
		"https://" + token + "@git.example.test/a.git":                      "https://***@git.example.test/a.git",
		"https://chat.example.test/services/T1/B2/Gf3Ki6MtVh8WxC1zQr4En7Ya": "https://chat.example.test***",
		"deploy-bot /commit/0a1b2c3d4e5f6a7b8c9d":                           "deploy-bot /commit/0a1b2c3d4e5f6a7b8c9d",
	} {
		if got := guessed.Text(text); got != want {
			t.Errorf("%s became %s", text, got)
		}
	}
	if got := New("https://example.test/ping/0a1b2c3d-4e5f").Text("url: /ping/0a1b2c3d-4e5f"); got != "url: ***" {
		t.Errorf("a declared URL's path became %s", got)
	}
}

func TestXMLEscapes(t *testing.T) {
	const secret = `a&b<c>"d'e`
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(secret))
	for _, text := range []string{escaped.String(), html.EscapeString(secret), "a&amp;b&lt;c&gt;&quot;d&#x27;e", "a&amp;b&lt;c&gt;&quot;d&apos;e"} {
		if got := New(secret).Text(text); got != Mark {
			t.Errorf("%s became %s", text, got)
		}
	}
}
