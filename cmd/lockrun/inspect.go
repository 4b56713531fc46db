package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/opencontainers/runc/types"
	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/oci"
	"github.com/lockrun/lockrun/internal/sys/display"
)

func printJSON(value any, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := os.Stdout.Write(display.PrintableJSON(text.Bytes()))
	return err
}

func printState(c *oci.Container) error { return printJSON(c.State(), "  ") }

// formatFlag defines --format, and returns whether it is json.
func formatFlag(flags *pflag.FlagSet) *bool {
	asJSON := new(bool)
	flags.FuncP("format", "f", "table (default) or json", func(format string) error {
		if *asJSON = format == "json"; !*asJSON && format != "table" {
			return errors.New("invalid format option: want table or json")
		}
		return nil
	})
	return asJSON
}

func defineList(flags *pflag.FlagSet) action {
	asJSON := formatFlag(flags)
	quiet := flags.BoolP("quiet", "q", false, "print only the ids")
	return func(runtime oci.Runtime, _ []string) (int, error) {
		states, err := runtime.List()
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !runtime.RootIsDefault) {
			return 0, err
		}
		if *asJSON && !*quiet {
			return 0, printJSON(states, "")
		}
		table := tabwriter.NewWriter(os.Stdout, 12, 1, 3, ' ', 0)
		if !*quiet {
			fmt.Fprintln(table, "ID\tPID\tSTATUS\tBUNDLE\tCREATED\tOWNER")
		}
		for _, s := range states {
			if *quiet {
				fmt.Fprintln(table, s.ID)
			} else {
				fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\n", s.ID, s.Pid, s.Status, printable(s.Bundle), s.Created.Format(time.RFC3339Nano), s.Owner)
			}
		}
		return 0, table.Flush()
	}
}

func definePs(flags *pflag.FlagSet) action {
	asJSON := formatFlag(flags)
	return withContainer(func(c *oci.Container, psArgs []string) error {
		pids, err := c.Pids()
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(pids, "")
		case len(psArgs) == 0:
			psArgs = []string{"-ef"}
		}
		output, err := exec.Command("ps", psArgs...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("ps: %w: %s", err, output)
		}
		return printRowsOf(pids, string(output))
	})
}

// printRowsOf prints the heading of ps's output, and its rows for these processes.
func printRowsOf(pids []int, output string) error {
	heading, rows, _ := strings.Cut(output, "\n")
	column := slices.Index(strings.Fields(heading), "PID")
	if column < 0 {
		return errors.New("ps printed no PID column")
	}
	fmt.Println(heading)
	for row := range strings.Lines(rows) {
		if fields := strings.Fields(row); len(fields) > column {
			if pid, _ := strconv.Atoi(fields[column]); slices.Contains(pids, pid) {
				fmt.Println(printable(strings.TrimSuffix(row, "\n")))
			}
		}
	}
	return nil
}

func defineEvents(flags *pflag.FlagSet) action {
	interval := flags.Duration("interval", 5*time.Second, "the time between statistics")
	once := flags.Bool("stats", false, "print the statistics once")
	return withContainer(func(c *oci.Container, _ []string) error {
		report := func(event types.Event) error { return printJSON(event, "") }
		if *interval <= 0 {
			return errors.New("duration interval must be greater than 0")
		}
		if !*once {
			return c.Events(*interval, report)
		}
		event, err := c.Stats()
		if err != nil {
			return err
		}
		return report(event)
	})
}

func defineSpec(flags *pflag.FlagSet) action {
	bundle := flags.StringP("bundle", "b", ".", "the `DIR` to write it in")
	rootless := flags.Bool("rootless", false, "for a container that an ordinary user runs")
	return func(oci.Runtime, []string) (int, error) { return 0, oci.WriteSpec(*bundle, *rootless) }
}

func defineFeatures(*pflag.FlagSet) action {
	return func(oci.Runtime, []string) (int, error) { return 0, printJSON(oci.Features(version), "    ") }
}
