package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/hostcheck"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// checkMain is `lockrun check`. It fails only if no sandbox can run here.
func checkMain(args []string) int {
	const usage = "usage: lockrun check [--json]"
	flags := newFlagSet("check")
	asJSON := flags.Bool("json", false, "")
	if err := flags.Parse(args); errors.Is(err, pflag.ErrHelp) {
		fmt.Println(usage + "\nTries each protection, and prints what this host can enforce and the fix for each lack.")
		return 0
	} else if err != nil || flags.NArg() > 0 {
		say.Emit(event.Line(fmt.Sprintf("check: unexpected %q; %s", args, usage)))
		return result.ExitSetup
	}
	report := hostcheck.Run()
	show := printReport
	if *asJSON {
		show = func(report hostcheck.Report) error { return printJSON(report, "  ") }
	}
	if err := show(report); err != nil {
		say.Emit(event.Failure{Err: err})
		return result.ExitSetup
	}
	if report.Isolation == hostcheck.NoIsolation {
		return 1
	}
	return 0
}

func printReport(report hostcheck.Report) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, check := range report.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", check.Name, check.Status, printable(check.Detail))
		if check.Fix != "" {
			fmt.Fprintf(table, "\t\tfix: %s\n", check.Fix)
		}
	}
	fmt.Fprintf(table, "\nWith no options, lockrun isolates by: %s\n", report.Isolation)
	return table.Flush()
}
