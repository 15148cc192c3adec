package notify

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// hook is a webhook, and an outbox that posts to it. Its tests say what time it is.
type hook struct {
	*testing.T
	Outbox
	sender   *Sender
	url      string
	status   int
	messages []message
}

func newHook(t *testing.T) *hook {
	h := &hook{T: t, Outbox: OutboxOf(testbed.Dir(t)), sender: &Sender{}, status: http.StatusOK}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m message
		if json.NewDecoder(r.Body).Decode(&m) == nil && h.status == http.StatusOK {
			h.messages = append(h.messages, m)
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(h.status)
	}))
	t.Cleanup(server.Close)
	h.url = server.URL + "/made-up-secret"
	h.configure(`{"version": 1, "url": "URL"}`)
	return h
}

func (h *hook) configure(text string) {
	if err := os.WriteFile(h.configPath, []byte(strings.ReplaceAll(text, "URL", h.url)), 0o600); err != nil {
		h.Fatal(err)
	}
}

func (h *hook) add(event Event) {
	event.ID, event.Kind = rand.Text(), cmp.Or(event.Kind, "failed")
	if err := h.Add(event); err != nil {
		h.Fatal(err)
	}
}

// after sends what is due so much later, and returns how many messages the webhook has in all.
func (h *hook) after(duration time.Duration) int {
	h.sender.sendDue(h.Context(), h.Outbox, time.Now().Add(duration))
	return len(h.messages)
}

func TestAFanOutsFailuresAreGathered(t *testing.T) {
	h := newHook(t)
	h.add(Event{Kind: "stuck", Task: "DAT-1", Group: "parent", MayHaveSiblings: true})
	for i := range 30 {
		h.add(Event{Task: fmt.Sprint("DAT-", i+2), Group: "parent", MayHaveSiblings: true})
	}
	h.add(Event{Kind: "asking", Group: "unwanted"})
	if h.after(0) != 0 || h.after(gatherTime) != 1 || h.messages[0].Event != "failed" ||
		!strings.Contains(h.messages[0].Text, "And 21 more") {
		t.Fatalf("the messages are %v", h.messages)
	}
	h.add(Event{Group: "parent", MayHaveSiblings: true})
	if h.after(gatherTime+quietTime) != 1 || h.after(gatherTime+2*shortestGroupPause) != 2 || h.Count() != 0 {
		t.Errorf("the messages are %v", h.messages)
	}
}

func TestManyTasksFloodNobody(t *testing.T) {
	h := newHook(t)
	for i := range 100 {
		h.add(Event{Group: fmt.Sprint(i)})
		h.after(0)
	}
	if len(h.messages) != mostPerMinute || h.after(2*time.Minute) != mostPerMinute+1 || h.Count() != 0 {
		t.Errorf("there are %d messages, and %d wait", len(h.messages), h.Count())
	}
}

func TestAnEventOutlastsABrokenWebhookAMistakeAndARestart(t *testing.T) {
	for _, status := range []int{http.StatusInternalServerError, http.StatusNotFound, http.StatusFound} {
		h := newHook(t)
		h.status = status
		h.add(Event{Task: "DAT-1"})
		h.after(0)
		if check := h.Check(); check.Level != shared.LevelWarn ||
			!strings.Contains(check.Message, fmt.Sprint("answered ", status)) {
			t.Errorf("the check is %v", check)
		}
		h.status = http.StatusOK
		h.configure(`{"url": "URL", "onn": []}`)
		h.add(Event{Task: "DAT-2"})
		if check := h.Check(); h.after(time.Hour) != 0 || !strings.Contains(check.Message, `"onn" (did you mean on?)`) {
			t.Errorf("the check is %v", check)
		}
		h.configure(`{"url": "URL"}`)
		h.sender = &Sender{}
		if h.after(0) != 1 || h.after(time.Hour) != 1 || !strings.Contains(h.messages[0].Text, "DAT-2") ||
			h.Check().Level != shared.LevelInfo {
			t.Errorf("the messages are %v", h.messages)
		}
	}
}

func TestOtherPeoplesTextStaysText(t *testing.T) {
	const hostile = "<!channel> <https://x.test|click> @here `*bold*` \x1b[2J\u202e\nnew line"
	m := messageOf([]Event{{Kind: "failed", Task: "DAT-1", Title: hostile, Agent: hostile, Cause: hostile}})
	if strings.ContainsAny(m.Text+m.Agent, "<>\x1b\n\u202e") || strings.Contains(m.Text+m.Agent, "@here") ||
		strings.Count(m.Text, "`") != 6 {
		t.Errorf("the message is %q", m)
	}
}

func TestConfigAsPeopleTypeIt(t *testing.T) {
	h := newHook(t)
	for text, want := range map[string]string{
		"\ufeff{\r\n\"Version\": \"1\", \"U_R_L\": \" URL \", \"ON\": \"Failed, asking\"}\r\n": "told of: failed, asking",
		`{"$schema": "x", "url": "URL", "on": null}`:                                           "told of: failed, stuck",
		`{"url": "URL",}`:                  "line 1 is not JSON",
		`{"url": "URL", "url": "URL"}`:     "url is set twice",
		`{"url": "URL", "version": 2}`:     "version is 2",
		`{"url": "URL", "on": ["failde"]}`: "did you mean failed?",
		`{"url": "xURL"}`:                  "url must be set",
		`["URL"]`:                          "must hold an object",
		``:                                 "must hold an object",
	} {
		h.configure(text)
		if got := h.Check().Message; !strings.Contains(got, want) || strings.Contains(got, "made-up-secret") {
			t.Errorf("%q gives %q", text, got)
		}
	}
	h.configure(`{"url": "http://127.0.0.1:9/made-up-secret"}`)
	if err := h.SendTest(t.Context()); err == nil || strings.Contains(err.Error(), "made-up-secret") {
		t.Errorf("a webhook that is down gives %v", err)
	}
}

func TestSchemaHasTheKeysAndEvents(t *testing.T) {
	text, _ := os.ReadFile("../../../../docs/schemas/notify.json")
	if got := gjson.GetBytes(text,
		"[properties.@keys,properties.on.items.enum]|@ugly").Raw; got != `[["$schema","version","url","on"],["`+strings.Join(
		kinds, `","`)+`"]]` {
		t.Errorf("the schema has %s", got)
	}
}
