package record

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/structured"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
)

// readReport takes the result file, else a result object in stdout, else nil. invalid is a sentence about a result that
// is plainly meant and cannot be honoured.
func (r *Record) readReport(file rundir.Result, stdout structured.Stdout, fileOnly bool) (report *structured.Report, invalid string) {
	report, invalid = r.readResultFile(file)
	if report == nil && !fileOnly {
		var broken string
		report, broken = r.readPrinted(stdout)
		invalid = cmp.Or(invalid, broken)
	}
	if report == nil {
		return nil, invalid
	}
	r.warnAll(report.Warnings)
	for _, sentence := range report.Dropped {
		r.LeaveOut(sentence)
	}
	if invalid == "" && report.Invalid != "" {
		invalid = fmt.Sprintf("The command's result cannot be carried out: %s.", report.Invalid)
	}
	return report, invalid
}

func (r *Record) readResultFile(file rundir.Result) (report *structured.Report, invalid string) {
	switch {
	case file.Problem != "":
		return nil, fmt.Sprintf("The result file %s.", file.Problem)
	case file.Deleted:
		r.LeaveOut("The run's private directory was deleted or emptied while it ran, so a result in PAPERCLIP_RESULT_FILE, even a failure, is lost. Keep clean-up jobs away from paperclip-runs-* in the host's TMPDIR.")
	case file.TooLarge:
		r.LeaveOut("Ignoring the result file, which is over the limit of 1 MiB.")
	case file.Exists:
		report, err := structured.Parse(file.Data, structured.File, r.masker)
		if err != nil {
			return structured.Salvage(file.Data, r.masker), fmt.Sprintf("The result file %v.", err)
		}
		return report, ""
	}
	return nil, ""
}

func (r *Record) endOfStdout() structured.Stdout {
	data, cut := r.rawStdout.last(r.rawStdout.limit)
	return structured.Stdout{Data: data, Cut: cut, LinesBefore: r.stdoutLines - bytes.Count(data, []byte("\n"))}
}

func (r *Record) readPrinted(stdout structured.Stdout) (report *structured.Report, invalid string) {
	document, broken := structured.Find(stdout)
	if broken.AsksOfTask {
		invalid = fmt.Sprintf("The result in stdout %s.", broken.Problem)
	} else if broken.Problem != "" {
		r.LeaveOut(fmt.Sprintf("Ignoring what looks like a result in stdout, because it %s.", broken.Problem))
	}
	if document == nil {
		return nil, invalid
	}
	report, err := structured.Parse(document, structured.Printed, r.masker)
	if err != nil {
		invalid = fmt.Sprintf("The result in stdout %v.", err)
	}
	return report, invalid
}

// hear joins the command's own result with what an agent printed. text is what to say if the result has no summary.
func (r *Record) hear(plan resolve.Plan, outcome job.Outcome) (report *structured.Report, text, invalid string) {
	stdout := r.endOfStdout()
	printed := r.readAgent(plan, outcome, stdout)
	stdout.Claims = printed.claims
	report, invalid = r.readReport(outcome.Result, stdout, plan.Config.ResultFromFileOnly)
	hasOwn := report != nil
	report = cmp.Or(report, &structured.Report{})
	result := &report.Result
	result.BillingType = cmp.Or(result.BillingType, plan.Config.BillingType)
	if printed.Reading != nil {
		text = head(r.addAgent(result, hasOwn, printed.Reading), maxSummaryBytes)
	} else if !hasOwn {
		text = r.plain(&r.stdout)
	}
	addBill(result, printed.Reading, plan.Config.Prices)
	if printed.lostSession {
		r.forgetSession(result)
	}
	return report, text, invalid
}
