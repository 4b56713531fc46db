package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/opencontainers/runc/types"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/oci"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// wantsJSON reads --format.
func (r *runtimeCall) wantsJSON() (asJSON bool, err error) {
	err = cli.Convert(r.Call, "format", &asJSON, func(format string) (bool, error) {
		if format != "json" && format != "table" {
			return false, errors.New("invalid format option: want table or json")
		}
		return format == "json", nil
	})
	return asJSON, err
}

func listContainers(r *runtimeCall) error {
	asJSON, err := r.wantsJSON()
	if err != nil {
		return err
	}
	states, err := r.runtime.List()
	if err != nil {
		return err
	}
	quiet := r.Bool("quiet")
	if asJSON && !quiet {
		return printJSONIndented(states, "")
	}
	table := tabwriter.NewWriter(os.Stdout, 12, 1, 3, ' ', 0) // runc's layout
	if !quiet {
		fmt.Fprintln(table, "ID\tPID\tSTATUS\tBUNDLE\tCREATED\tOWNER")
	}
	for _, s := range states {
		if quiet {
			fmt.Fprintln(table, s.ID)
		} else {
			fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\n", s.ID, s.Pid, s.Status, display.Printable(s.Bundle), s.Created.Format(time.RFC3339Nano), s.Owner)
		}
	}
	return table.Flush()
}

func listProcesses(r *runtimeCall, c *oci.Container) error {
	asJSON, err := r.wantsJSON()
	if err != nil {
		return err
	}
	pids, err := c.Pids()
	if err != nil {
		return err
	} else if asJSON {
		return printJSONIndented(pids, "")
	}
	lines, err := oci.Ps(pids, r.Operands[1:])
	for _, line := range lines {
		fmt.Println(display.Printable(line))
	}
	return err
}

func printEvents(r *runtimeCall, c *oci.Container) error {
	interval := 5 * time.Second
	if err := cli.Convert(r.Call, "interval", &interval, time.ParseDuration); err != nil {
		return err
	} else if interval <= 0 {
		return errors.New("duration interval must be greater than 0")
	}
	report := func(event types.Event) error { return printJSONIndented(event, "") }
	if !r.Bool("stats") {
		return c.Events(interval, report)
	}
	event, err := c.Stats()
	if err != nil {
		return err
	}
	return report(event)
}
