package record

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/structured"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
)

// readReport takes the result file, else a result object in stdout, else nil. invalid is a sentence about a result that
// is plainly meant and cannot be honoured.
func (r *Record) readReport(file rundir.Result, fileOnly bool) (report *structured.Report, invalid string) {
	report, invalid = r.readResultFile(file)
	if report == nil && !fileOnly {
		var broken string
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

func (r *Record) readPrinted() (report *structured.Report, invalid string) {
	data, cut := r.rawStdout.last(r.rawStdout.limit)
	document, broken := structured.Find(structured.Stdout{Data: data, Cut: cut, LinesBefore: r.stdoutLines - bytes.Count(data, []byte("\n"))})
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
