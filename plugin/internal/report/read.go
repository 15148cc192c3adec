package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/agent"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func invalidResult(format string, args ...any) *fault.Fault {
	return fault.New(shared.CodeInvalidResult, format, args...)
}

func tooLarge(what string) *fault.Fault {
	return fault.New(shared.CodeLimitExceeded, "%s is over the limit of 1 MiB.", what).
		Remedy("Write large data elsewhere, and report where.")
}

// readReport takes the result file, else a result object in stdout, else nil. invalid is about a result that is plainly
// meant and cannot be honoured.
func (r *Recorder) readReport(file spec.ResultFile) (report *declaration, invalid *fault.Fault) {
	report, invalid = r.readResultFile(file)
	if report == nil && r.objects != nil {
		var broken *fault.Fault
		report, broken = r.readPrinted()
		invalid = cmp.Or(invalid, broken)
	}
	if report == nil {
		return nil, invalid
	}
	r.warnAll(report.Warnings)
	for _, sentence := range report.Dropped {
		r.LeaveOut(sentence)
	}
	if invalid == nil && report.Invalid != "" {
		invalid = invalidResult("The command's result cannot be carried out: %s.", report.Invalid)
	}
	return report, invalid
}

func (r *Recorder) readResultFile(file spec.ResultFile) (*declaration, *fault.Fault) {
	switch {
	case file.Problem != "":
		return nil, invalidResult("The result file %s.", file.Problem)
	case file.Deleted:
		r.LeaveOut(
			"The run's private directory was deleted or emptied while it ran, so a result in PAPERCLIP_RESULT_FILE, even a failure, is lost. Keep clean-up jobs away from paperclip-runs-* in the host's TMPDIR.",
		)
	case file.TooLarge:
		return nil, tooLarge("The result file")
	case file.Exists:
		report, err := parseDeclaration(file.Data, fromFile, r.masker)
		if err != nil {
			return salvageDeclaration(file.Data, r.masker), invalidResult("The result file %v.", err)
		}
		return report, nil
	}
	return nil, nil
}

func (r *Recorder) readPrinted() (report *declaration, invalid *fault.Fault) {
	found := r.printed.Found()
	if found.IsFatal {
		invalid = invalidResult("The result in stdout %s.", found.Problem)
	} else if found.Problem != "" {
		r.LeaveOut(fmt.Sprintf("Ignoring what looks like a result in stdout, because it %s.", found.Problem))
	}
	if found.TooLarge {
		return nil, tooLarge("The result in stdout")
	}
	if found.Document == nil {
		return nil, invalid
	}
	report, err := parseDeclaration(found.Document, fromStdout, r.masker)
	if err != nil {
		invalid = invalidResult("The result in stdout %v.", err)
	}
	return report, invalid
}

// hear joins the command's own result with what an agent printed. text is what to say if the result has no summary.
func (r *Recorder) hear(
	plan spec.Resolved, outcome spec.Outcome,
) (report *declaration, text string, invalid *fault.Fault) {
	printed := r.readAgent(plan, outcome)
	report, invalid = r.readReport(outcome.Result)
	hasOwn := report != nil
	report = cmp.Or(report, &declaration{})
	result := &report.Result
	result.BillingType = cmp.Or(result.BillingType, plan.BillingType)
	if printed.Reading != nil {
		text = head(r.addAgent(result, hasOwn, printed.Reading), maxSummaryBytes)
	} else if !hasOwn {
		text = r.plain(&r.stdout)
	}
	addBill(result, printed.Reading, plan.Prices)
	if printed.lostSession {
		r.forgetSession(result)
	}
	return report, text, invalid
}

// agentOutput is what the output of an agent CLI or a model API came to. The zero value is none.
type agentOutput struct {
	*agent.Reading

	// lostSession is true when a CLI does not know the session that it was to resume.
	lostSession bool
}

func (r *Recorder) readAgent(plan spec.Resolved, outcome spec.Outcome) (out agentOutput) {
	end := agent.End{Variable: plan.Variable}
	if box := plan.Job.Command.Sandbox; box != nil {
		end.Locate = box.Locate
	}
	if outcome.Status != nil && outcome.Status.Code != 0 {
		end.ExitCode, end.Stderr = outcome.Status.Code, r.plain(&r.stderr)
		out.lostSession = agent.ReadSession(r.session).IsUnknown(end.Stderr)
	}
	if r.objects != nil {
		r.objects.Close()
		// The run has shown that the plugin can act as its user.
		_ = plan.Job.Command.User.Do(func() { out.Reading = r.agent.Finish(end) })
	}
	return out
}

// addAgent fills in what the command's own result, if it has one, leaves open. It returns the agent's answer.
func (r *Recorder) addAgent(own *shared.Result, hasOwn bool, reading *agent.Reading) (answer string) {
	r.warnAll(reading.Warnings)
	r.hasAnswered = reading.HasEnded && reading.Failure.Message == ""
	if reading.IsCostUnknown && own.CostUSD == nil && own.Usage == nil {
		r.LeaveOut(fmt.Sprintf("This run's cost is unknown: %s ended before it had counted its tokens, and its session "+
			"file could not be read. In a sandbox, that needs sandbox.home.", reading.CLI))
	}
	failure, tools := reading.Failure, reading.Tools
	if hasOwn && reading.CLI == "" && own.ErrorMessage == "" { // The script has dealt with its API's error.
		failure = agent.Failure{}
	}
	if names := strings.Join(tools.Names, ", "); tools.Refused > 0 && tools.Allowed == 0 && failure.Message == "" {
		failure.Message = fmt.Sprintf("Every tool call of the agent's was refused (%s), so it has done nothing. %s", names,
			tools.Remedy)
	} else if tools.Refused > 0 {
		r.LeaveOut(
			fmt.Sprintf("%d of the agent's %d tool calls were refused (%s). %s", tools.Refused, tools.Refused+tools.Allowed,
				names, tools.Remedy),
		)
	}
	// As a result, its text is masked and bounded as any other's is.
	document, _ := json.Marshal(map[string]string{
		"summary":      reading.Answer,
		"errorMessage": failure.Message,
		"provider":     reading.Provider,
		"model":        reading.Model,
		"sessionId":    reading.Session,
	})
	report, _ := parseDeclaration(document, fromStdout, r.masker)
	read := report.Result
	own.ErrorMessage, own.Provider, own.Model = cmp.Or(own.ErrorMessage, read.ErrorMessage),
		cmp.Or(own.Provider, read.Provider), cmp.Or(own.Model, read.Model)
	if family, notBefore := failure.Family(time.Now()); family != "" {
		own.ErrorFamily, own.RetryNotBefore = cmp.Or(own.ErrorFamily, family),
			cmp.Or(own.RetryNotBefore, notBefore.UTC().Format(time.RFC3339))
	}
	if reading.IsSubscription {
		own.BillingType = cmp.Or(own.BillingType, "subscription")
	}
	if read.SessionID != "" && !own.ClearSession {
		own.SessionID = cmp.Or(own.SessionID, read.SessionID)
		own.SessionParams = r.masker.Declared().
			JSON(agent.Session{ID: own.SessionID, Totals: reading.Totals}.Into(own.SessionParams))
	}
	return read.Summary
}

// forgetSession keeps all else that the previous run had stored. The CLI has done nothing, so a second try may help.
func (r *Recorder) forgetSession(result *shared.Result) {
	if result.SessionParams == nil || agent.ReadSession(result.SessionParams).ID == result.SessionID {
		result.SessionParams = r.session
	}
	result.SessionID, result.SessionParams = "", agent.WithoutSession(result.SessionParams)
	result.ClearSession, result.ErrorFamily = result.SessionParams == nil, cmp.Or(result.ErrorFamily, "transient_upstream")
	r.LeaveOut(
		"The agent no longer knows its session, so the next run starts a new one. To keep sessions in a sandbox, set sandbox.home.",
	)
}

// addBill gives a result the agent's tokens and cost unless it has its own, and prices what nobody has.
func addBill(result *shared.Result, reading *agent.Reading, prices *spec.Prices) {
	var bill agent.Bill
	if reading != nil {
		bill = reading.Bill
	}
	tokens := func(n int64) int32 { return int32(min(n, math.MaxInt32)) }
	if total, own := bill.Total(), result.Usage; own == nil && total.Input+total.Cached+total.Output > 0 {
		result.Usage, result.UsageBasis = &shared.Usage{
			InputTokens:       tokens(total.Input),
			CachedInputTokens: tokens(total.Cached),
			OutputTokens:      tokens(total.Output),
		}, "per_run"
	} else if own != nil && !bill.IsStated && result.UsageBasis == "per_run" {
		bill.Unpriced = agent.Tally{
			Input:  int64(own.InputTokens),
			Cached: int64(own.CachedInputTokens),
			Output: int64(own.OutputTokens),
		}
	}
	cost, isKnown := bill.Priced.CostUSD, bill.IsStated
	if open := bill.Unpriced; prices != nil && open != (agent.Tally{}) {
		cost, isKnown = cost+prices.Cost(open.Input, open.Cached, open.Output), true
	}
	if isKnown && result.CostUSD == nil {
		result.CostUSD = new(min(cost, maxCostUSD))
	}
}
