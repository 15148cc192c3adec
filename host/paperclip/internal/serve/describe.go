package serve

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// formHas lists the keys for which Paperclip's agent page has inputs of its own.
var formHas = []string{"command", "extraArgs", "env", "graceSec"}

// onlyIfArgsAreSet keeps the form to one field for arguments, Paperclip's "Extra args", without hiding stored ones.
const onlyIfArgsAreSet = `{"visibleWhen":{"key":"args","notValues":[""]}}`

type formField struct {
	shared.Field
	Meta json.RawMessage `json:"meta,omitempty"`
	// Default is shown, and not saved.
	Default bool `json:"default,omitempty"`
}

type description struct {
	Schema struct {
		Fields []formField `json:"fields"`
	} `json:"schema"`
	Doc string `json:"doc"`
}

func describe(ctx context.Context, tasks *task.Runner) (out description, err error) {
	described, err := tasks.Describe(ctx)
	out.Doc = described.ConfigDoc
	for _, field := range described.Fields {
		switch {
		case field.Key == "args" && described.Documents("extraArgs"):
			out.Schema.Fields = append(out.Schema.Fields, formField{Field: field, Meta: []byte(onlyIfArgsAreSet)})
		case !slices.Contains(formHas, field.Key):
			out.Schema.Fields = append(out.Schema.Fields, formField{Field: field, Default: field.Key == "closeIssueOnSuccess"})
		}
	}
	return out, err
}

// testResult is Paperclip's AdapterEnvironmentTestResult.
type testResult struct {
	AdapterType string `json:"adapterType"`
	Status      string `json:"status"`
	shared.Report
	TestedAt time.Time `json:"testedAt"`
}

func (c *call) testEnvironment(ctx context.Context, f frame) testResult {
	in, refusal := translate(f)
	in.Protected.ReadOnly = c.ownFiles
	var report shared.Report
	var err error
	if refusal != nil {
		report = refusal.Report()
	} else if report, err = c.tasks.TestEnvironment(ctx, in.Request); err != nil {
		report = shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The test could not be run: %v.", err)).Report()
	}
	report.Checks = append(report.Checks, in.addresses.test(ctx)...)
	if task.SurvivesRestart(in.Config) {
		report.Checks = append(report.Checks, c.place.SurvivalCheck())
	}
	slices.Sort(in.withheld)
	if len(in.withheld) > 0 {
		report.Checks = append(report.Checks, shared.Check{
			Code: "server_settings_withheld", Level: shared.LevelInfo,
			Message: fmt.Sprintf("The command does not get the server's own %.500s.", strings.Join(in.withheld, ", ")),
			Hint:    `To pass one, name it in inheritEnv, as in ["*", "NODE_ENV"].`,
		})
	}
	return testResult{AdapterType: in.adapterType, Status: report.Status(), Report: report, TestedAt: time.Now().UTC()}
}
