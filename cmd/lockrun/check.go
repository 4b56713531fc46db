package main

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/hostcheck"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// checkMain is `lockrun check`. Its status is 1 if no sandbox can run here.
func checkMain(args []string) int {
	var report hostcheck.Report
	status := parseAndRun(&cli.Check, args, func(call *cli.Call) error {
		if report = hostcheck.Run(); call.Bool("json") {
			return printJSON(report)
		}
		return printReport(report)
	})
	if status == 0 && report.Isolation == hostcheck.NoIsolation {
		return 1
	}
	return status
}

func printReport(report hostcheck.Report) error {
	table := newTable()
	for _, check := range report.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", check.Name, check.Status, display.Printable(check.Detail))
		if check.Fix != "" {
			fmt.Fprintf(table, "\t\tfix: %s\n", check.Fix)
		}
	}
	fmt.Fprintf(table, "\nWith no options, lockrun isolates by: %s\n", report.Isolation)
	return table.Flush()
}
