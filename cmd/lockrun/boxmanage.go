package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/docker/go-units"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

func updateBox(c *boxCall) error {
	if !slices.ContainsFunc(c.Flags, func(flag cli.Flag) bool { return flag.Name != "json" }) {
		return errors.New("box update: nothing to change; lockrun box update --help lists the options")
	}
	return c.describeUnless(c.box.Update(c.Flags, events))
}

func printStats(c *boxCall) error {
	all, err := box.MeasureAll(c.Operands, events)
	if err != nil {
		return err
	} else if c.json {
		return printJSON(all)
	}
	table := newTable()
	fmt.Fprintln(table, "NAME\tSTATE\tMEMORY\tCPU\tPROCESSES\tDISK")
	for _, stats := range all {
		memory := units.BytesSize(float64(stats.MemoryBytes))
		if stats.MemoryLimit != nil {
			memory += " / " + bytesize.Format(*stats.MemoryLimit)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.1f%%\t%d\t%s / %s\n", stats.Name, stats.State, memory, stats.CPUPercent, stats.Processes,
			units.BytesSize(float64(stats.DiskBytes)), bytesize.Format(stats.DiskLimit))
	}
	return table.Flush()
}
