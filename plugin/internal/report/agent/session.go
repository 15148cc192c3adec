package agent

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// The members of sessionParams that are the adapter's.
const idKey, totalsKey = "sessionId", "sessionTotals"

// Session is what one run leaves for the next.
type Session struct {
	ID     string
	Totals *Totals
}

// Totals is what a session has been billed.
type Totals struct {
	Session string `json:"sessionId"`
	Tally
}

// ReadSession takes sessionParams, in any state.
func ReadSession(params []byte) (s Session) {
	if len(params) == 0 {
		return s
	}
	s.ID = gjson.GetBytes(params, idKey).Str
	if totals := gjson.GetBytes(params, totalsKey); totals.IsObject() {
		s.Totals = &Totals{totals.Get(idKey).Str, Tally{
			count(totals, "inputTokens"), count(totals, "cachedInputTokens"), count(totals, "outputTokens"), dollars(totals.Get("costUsd")),
		}}
	}
	return s
}

func members(params []byte) map[string]any {
	all := map[string]any{}
	for key, value := range gjson.ParseBytes(params).Map() {
		all[key] = json.RawMessage(value.Raw)
	}
	return all
}

// Into adds the session to sessionParams, which may be nil or have an id of their own.
func (s Session) Into(params []byte) json.RawMessage {
	all := members(params)
	if _, hasOwn := all[idKey]; !hasOwn {
		all[idKey] = s.ID
	}
	if s.Totals != nil {
		all[totalsKey] = s.Totals
	}
	encoded, _ := json.Marshal(all) // It holds only JSON values.
	return encoded
}

// WithoutSession returns what else sessionParams hold, or nil.
func WithoutSession(params []byte) json.RawMessage {
	all := members(params)
	delete(all, idKey)
	delete(all, totalsKey)
	if len(all) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(all) // It holds only JSON values.
	return encoded
}

// IsUnknown reports whether a CLI's stderr says that it does not know the session.
func (s Session) IsUnknown(stderr string) bool {
	for _, complaint := range []string{
		"No conversation found with session ID: " + s.ID,
		"no rollout found for thread id " + s.ID,
		`Error resuming session: Invalid session identifier "` + s.ID,
		"Error resuming session: No previous sessions found",
	} {
		if s.ID != "" && strings.Contains(stderr, complaint) {
			return true
		}
	}
	return strings.HasPrefix(s.ID, "ses_") && strings.Contains(stderr, "Error: Session not found")
}
