// Package agent reads what agent CLIs and model APIs print: the answer, the session, a failure and this run's bill. It
// follows stdout as it is written, in bounded memory. Nothing here is masked or checked yet.
package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
)

const (
	// maxAnswerBytes is well past what a summary keeps, so that this cut splits no secret that would show.
	maxAnswerBytes = 256 << 10
	// maxRemembered bounds each set of ids.
	maxRemembered = 4096
	maxToolNames  = 10
)

// Reading is what the output came to. Of several agents in one run, the last gives all but the bill, which is the sum.
type Reading struct {
	// CLI is the name of the program, or empty for the replies of an API.
	CLI                      string
	Provider, Model, Session string
	Answer                   string
	Failure                  Failure
	Bill                     Bill
	IsSubscription           bool
	// HasEnded is true when a CLI's last event was the end of its turn.
	HasEnded bool
	// IsCostUnknown is true when a CLI was stopped before it had counted its tokens, and left no record of them.
	IsCostUnknown bool
	// Totals is what the session has been billed in all, for a CLI that counts so. The next run needs it.
	Totals   *Totals
	Tools    Tools
	Warnings []string
}

// Failure is how the last request ended. The zero value is none.
type Failure struct {
	Message string
	// Status is that of HTTP, or 0.
	Status  int
	IsQuota bool
	RetryAt time.Time
}

// Tools counts a CLI's tool calls.
type Tools struct {
	Allowed, Refused int
	// Names are those of the first few that were refused. Remedy is a sentence.
	Names  []string
	Remedy string
}

func (t *Tools) refuse(name, remedy string) {
	t.Refused, t.Remedy = t.Refused+1, remedy
	if len(t.Names) < maxToolNames && !slices.Contains(t.Names, name) {
		t.Names = append(t.Names, cut(name, 100))
	}
}

// Reader follows one run's stdout.
type Reader struct {
	Reading

	// resumed is the session that the run was given.
	resumed Session
	// billed has each session's totals so far, and replies the ids of those that have been added up.
	billed  map[string]Tally
	replies map[string]bool

	claude claude
	// turn holds an answer that comes in parts. isNewTurn is true when the next part starts it anew.
	turn      strings.Builder
	isNewTurn bool
	// problem is what Gemini CLI last complained of.
	problem string
	// ranCommand is true once Codex has.
	ranCommand bool
	started    time.Time
}

// NewReader takes the sessionParams of the previous run.
func NewReader(sessionParams []byte) *Reader {
	return &Reader{resumed: ReadSession(sessionParams), started: time.Now()}
}

// Marks are ends of keys, of which every event and reply has one. Each starts with a rare letter, which is found
// quickly.
var Marks = [][]byte{[]byte(`ype"`), []byte(`bject"`), []byte(`kens"`), []byte(`done"`)}

// Take takes the next object of stdout. An event starts its line, follows a reply that ended without a line break, or
// is in the array that Claude Code prints. Only a tool's output is ever too large to hold.
func (r *Reader) Take(o scan.Object) {
	isPlaced := o.Place == scan.InArrayLine || o.Place != scan.MidLine && !o.IsElement
	hasMark := func(mark []byte) bool { return bytes.Contains(o.Text, mark) }
	if !isPlaced || o.IsBroken || o.IsOutline || !slices.ContainsFunc(Marks, hasMark) || !json.Valid(o.Text) {
		return
	}
	if object := gjson.ParseBytes(o.Text); o.Place != scan.InArrayLine || object.Get("session_id").Exists() {
		r.read(object)
	}
}

// IsActive reports whether any output so far was an agent's.
func (r *Reader) IsActive() bool { return r.CLI != "" || r.Provider != "" || r.Bill != (Bill{}) }

// Claims reports whether an object that Take has seen is an event of a CLI's, whatever keys it has.
func (r *Reader) Claims(object gjson.Result) bool {
	kind := object.Get("type").Str
	// A wrapper may add keys of its own to a result. Claude Code has many kinds of event, and adds more.
	return r.IsActive() && kind != "" && kind != "result" &&
		(r.CLI == claudeCode && object.Get("session_id").Exists() || isClaudeEvent(kind, object) || isCodexEvent(kind, object) || r.isGeminiEvent(kind, object) || isOpenCodeEvent(object))
}

func (r *Reader) read(object gjson.Result) {
	switch kind := object.Get("type").Str; {
	case kind == "":
		if isGeminiReport(object) {
			r.readGeminiReport(object)
		} else {
			r.readReply(object)
		}
	case isClaudeEvent(kind, object):
		r.readClaude(kind, object)
	case isCodexEvent(kind, object):
		r.readCodex(kind, object)
	case r.isGeminiEvent(kind, object):
		r.readGemini(kind, object)
	case isOpenCodeEvent(object):
		r.readOpenCode(kind, object)
	default:
		r.readReply(object)
	}
}

// speak makes a CLI the one that the reading is about.
func (r *Reader) speak(cli, provider, session string) {
	r.HasEnded = false
	if r.CLI != cli || session != "" && session != r.Session {
		r.CLI, r.Provider, r.Session = cli, provider, cut(session, 1024)
		r.Model, r.Answer, r.Failure = "", "", Failure{}
	}
}

// End is what else is known of a run when its output has ended.
type End struct {
	// Stderr is its last part, as plain text.
	Stderr   string
	ExitCode int
	// Variable returns one of the command's.
	Variable func(name string) string
	// Locate returns where the machine has a path of a sandboxed command's. It is nil without a sandbox.
	Locate func(path string) string
}

// Finish returns nil if the output was no agent's.
func (r *Reader) Finish(end End) *Reading {

	r.endClaudeStretch()
	if end.ExitCode != 0 {
		r.readGeminiStderr(end.Stderr)
	}
	if !r.IsActive() {
		return nil
	}
	if r.CLI == codex && end.Locate != nil && !r.ranCommand && r.Tools.Remedy != nestedSandboxRemedy {
		r.findSandboxFailures(end)
	}
	switch {
	case r.CLI == codex && !r.HasEnded:
		r.IsCostUnknown = !r.billCodexSession(end)
	case r.CLI == geminiCLI && !r.HasEnded:
		r.IsCostUnknown = !r.billGeminiSession(end)
	}
	r.IsSubscription = r.CLI == claudeCode && r.claude.isSubscription()
	total, known := r.billedSoFar(r.Session)
	if r.CLI == claudeCode && known || r.CLI == codex && (known || r.Session != r.resumed.ID) {
		r.Totals = &Totals{Session: r.Session, Tally: total}
	}
	return &r.Reading
}

// Family returns Paperclip's name for a failure that may pass, or nothing, and when to try again.
func (f Failure) Family(now time.Time) (family string, notBefore time.Time) {
	const tooManyRequests, serverError, usualWait, quotaWait = 429, 500, 30 * time.Second, time.Hour
	switch {
	case f.Message == "":
		return "", time.Time{}
	case f.IsQuota:
		return "provider_quota", cmp.Or(f.RetryAt, now.Add(quotaWait))
	case f.Status == tooManyRequests, f.Status >= serverError, f.Status == 0 && connectionError().MatchString(f.Message):
		return "transient_upstream", cmp.Or(f.RetryAt, now.Add(usualWait))
	default:
		return "", time.Time{}
	}
}

// connectionError matches the CLIs' words for a connection to the model that failed or broke.
var connectionError = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)\bE(?:CONNRESET|CONNREFUSED|TIMEDOUT|AI_AGAIN|NOTFOUND|PIPE)\b|stream disconnected|` +
		`connection (?:error|reset|refused|failed|lost|dropped|(?:was )?closed)|(?:cannot|unable to) connect|fetch failed|` +
		`error sending request|socket hang up|request timed out|API Error: (?:TypeError: )?terminated`)
})

func cut(text string, n int) string { return text[:min(len(text), n)] }

// append adds to the answer, or starts it anew after a tool call.
func (r *Reader) append(separator, text string) {
	switch {
	case text == "":
	case r.isNewTurn, r.Answer == "":
		r.turn.Reset()
		separator, r.isNewTurn = "", false
		fallthrough
	default:
		r.turn.WriteString(cut(separator+text, maxAnswerBytes-r.turn.Len()))
		r.Answer = r.turn.String()
	}
}

func hasAny(object gjson.Result, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return object.Get(path).Exists() })
}
