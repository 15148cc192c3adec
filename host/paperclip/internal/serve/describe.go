package serve

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// formHas lists the keys for which Paperclip's agent page has inputs of its own. Its "Extra args" stand for args.
var formHas = []string{"command", "args", "extraArgs", "env", "graceSec"}

type description struct {
	Schema struct {
		Fields []shared.Field `json:"fields"`
	} `json:"schema"`
	Doc string `json:"doc"`
}

func describe(ctx context.Context, adapter shared.Adapter) (out description, err error) {
	described, err := adapter.Describe(ctx)
	out.Doc = described.ConfigDoc
	out.Schema.Fields = slices.DeleteFunc(slices.Clone(described.Fields), func(f shared.Field) bool { return slices.Contains(formHas, f.Key) })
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
	var report shared.Report
	var err error
	if refusal != nil {
		report = refusal.Report()
	} else if report, err = c.adapter.TestEnvironment(ctx, in.Request); err != nil {
		report = shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The test could not be run: %v.", err)).Report()
	}
	return testResult{AdapterType: in.adapterType, Status: report.Status(), Report: report, TestedAt: time.Now().UTC()}
}
