package report

import (
	"cmp"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func invalidResult(format string, args ...any) *fault.Fault {
	return fault.New(shared.CodeInvalidResult, format, args...)
}

func tooLarge(what string) *fault.Fault {
	return fault.New(shared.CodeLimitExceeded, "%s is over the limit of 1 MiB.", what).Remedy("Write large data elsewhere, and report where.")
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
		r.LeaveOut("The run's private directory was deleted or emptied while it ran, so a result in PAPERCLIP_RESULT_FILE, even a failure, is lost. Keep clean-up jobs away from paperclip-runs-* in the host's TMPDIR.")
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
func (r *Recorder) hear(plan spec.Resolved, outcome spec.Outcome) (report *declaration, text string, invalid *fault.Fault) {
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
