package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (g *globals) checkCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "check {CONFIG.json | - | -- COMMAND [ARG...]}",
		Short: "Test whether a config could run, without running it",
		Long: `Test whether a config could run, as Paperclip's Test Environment button does. Nothing is run or created.

The exit status is 0 if it could, warnings or not, and 1 otherwise.`,
		Example: "  adapter-host check agent.json --secrets-file .env",
		RunE: g.withRequest(&flags, func(ctx context.Context, adapter shared.Adapter, req shared.Request) error {
			report, err := adapter.TestEnvironment(ctx, req)
			if err != nil {
				return err
			}
			if flags.json {
				err = printReportAsJSON(report)
			} else {
				printReport(report)
			}
			if err == nil && report.Status() == "fail" {
				return exitStatus(1)
			}
			return err
		}),
	}
	flags.register(cmd)
	return cmd
}

func printReportAsJSON(report shared.Report) error {
	return printJSON(map[string]any{"status": report.Status(), "checks": report.Checks})
}

func printReport(report shared.Report) {
	for _, check := range report.Checks {
		fmt.Printf("%-5s  %s\n", check.Level, oneLine(check.Message))
		if check.Hint != "" {
			fmt.Printf("       %s\n", oneLine(check.Hint))
		}
	}
	fmt.Println("Result:", report.Status())
}
