package agent

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Tally counts tokens, and what they cost if that is known. Input leaves the cached ones out.
type Tally struct {
	Input   int64   `json:"inputTokens"`
	Cached  int64   `json:"cachedInputTokens"`
	Output  int64   `json:"outputTokens"`
	CostUSD float64 `json:"costUsd,omitempty"`
}

func (t Tally) plus(other Tally) Tally {
	return Tally{t.Input + other.Input, t.Cached + other.Cached, t.Output + other.Output, t.CostUSD + other.CostUSD}
}

func (t Tally) tokens() int64 { return t.Input + t.Cached + t.Output }

// count adds up the numbers at the paths.
func count(object gjson.Result, paths ...string) (total int64) {
	const most = 1 << 40
	for _, path := range paths {
		total += int64(min(max(object.Get(path).Num, 0), most))
	}
	return total
}

func dollars(value gjson.Result) float64 { return min(max(value.Num, 0), 1e12) }

// Bill is a run's share.
type Bill struct {
	// Priced is the part whose cost was stated. IsStated is true when any was, if only as 0.
	Priced, Unpriced Tally
	IsStated         bool
}

// Total adds the parts up.
func (b Bill) Total() Tally { return b.Priced.plus(b.Unpriced) }

func (b *Bill) add(t Tally, isPriced bool) {
	if isPriced {
		b.Priced, b.IsStated = b.Priced.plus(t), true
	} else {
		b.Unpriced = b.Unpriced.plus(t)
	}
}

func (r *Reader) billedSoFar(session string) (total Tally, known bool) {
	if total, known = r.billed[session]; !known && r.resumed.Totals != nil && r.resumed.Totals.Session == session {
		return r.resumed.Totals.Tally, true
	}
	return total, known
}

func (r *Reader) noteTotal(total Tally) {
	if r.billed == nil || len(r.billed) > maxRemembered {
		r.billed = map[string]Tally{}
	}
	if r.Session != "" {
		r.billed[r.Session] = total
	}
}

// lacksTotals is true for a session that was resumed without a note of what it has been billed.
func (r *Reader) lacksTotals() bool {
	_, known := r.billedSoFar(r.Session)
	return !known && r.Session != "" && r.Session == r.resumed.ID
}

// share returns what a session's total has grown by.
func (r *Reader) share(total Tally) Tally {
	before, _ := r.billedSoFar(r.Session)
	r.noteTotal(total)
	if total.tokens() < before.tokens() { // The CLI has begun to count anew.
		return total
	}
	return Tally{
		max(total.Input-before.Input, 0), max(total.Cached-before.Cached, 0), max(total.Output-before.Output, 0),
		max(total.CostUSD-before.CostUSD, 0),
	}
}

func (r *Reader) warnOfLackingTotals(consequence string) {
	r.Warnings = append(r.Warnings,
		fmt.Sprintf("%s counts a whole session, and the previous run left no sessionTotals in its sessionParams, so %s.",
			r.CLI, consequence))
}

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
		s.Totals = &Totals{
			totals.Get(idKey).Str,
			Tally{
				count(totals, "inputTokens"), count(totals, "cachedInputTokens"), count(totals, "outputTokens"),
				dollars(totals.Get("costUsd")),
			},
		}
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
