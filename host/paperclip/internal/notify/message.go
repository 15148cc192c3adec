package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
)

// message is the body of a POST.
type message struct {
	Event string `json:"event"`
	Task  string `json:"task"`
	Agent string `json:"agent"`
	Link  string `json:"link"`
	Text  string `json:"text"`
}

var verbs = map[string]string{"failed": "failed", "stuck": "is stuck", "asking": "asks"}

// messageOf tells of events in one message, whose other members are those of the first that is most severe.
func messageOf(events []Event) message {
	const mostListed = 10
	events = slices.Clone(events)
	slices.SortStableFunc(events,
		func(a, b Event) int { return slices.Index(kinds, a.Kind) - slices.Index(kinds, b.Kind) })
	var lines []string
	if len(events) > 1 {
		lines = append(lines, fmt.Sprintf("%d alerts:", len(events)))
	}
	for _, event := range events[:min(len(events), mostListed)] {
		subject := "A run"
		if event.Task != "" {
			subject = plain(event.Task) + " " + quoted(event.Title)
		}
		lines = append(lines,
			fmt.Sprintf("%s of %s %s: %s %s", subject, quoted(event.Agent), verbs[event.Kind], quoted(event.Cause), event.Link))
	}
	if len(events) > mostListed {
		lines = append(lines, fmt.Sprintf("And %d more. To list them: adapter-host paperclip tasks", len(events)-mostListed))
	}
	first := events[0]
	return message{first.Kind, plain(first.Task), plain(first.Agent), first.Link, strings.Join(lines, "\n")}
}

// inert has Slack's three escapes, and a zero-width space that breaks a mention in chats that take a bare "@".
var inert = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "`", "'")

// plain makes other people's text one line that mentions nobody.
func plain(text string) string {
	words := strings.FieldsFunc(fmt.Sprintf("%.400s", text), func(r rune) bool {
		return unicode.IsControl(r) || unicode.IsSpace(r) || unicode.Is(unicode.Bidi_Control, r)
	})
	return inert.Replace(strings.Join(words, " "))
}

// quoted also puts it into a code span, where no markup counts.
func quoted(text string) string { return "`" + cmp.Or(plain(text), "-") + "`" }

// post follows no redirect. Its error does not have the URL.
func post(ctx context.Context, address string, m message) error {
	const timeout = 10 * time.Second
	body, _ := json.Marshal(m) // It holds only text.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("the url cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	client := http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("the webhook could not be reached: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}
