package main

import "slices"

// A workload is one job that several programs can do, or one figure of lockrun's.
type workload struct {
	// name starts with its group; title is in Markdown.
	name, title  string
	needsRoot    bool
	needsCgroup2 bool
	// headline puts it in the chart, and adds peak memory.
	headline bool
	// runs caps -n for slow work.
	runs int
	// prepare fills the empty directory dir, and returns the commands to compare, lockrun's first.
	prepare func(b *bench, dir string) ([]command, error)
	// report is used instead of prepare where the figures are not the times of commands.
	report func(b *bench, w workload, dir string) ([]row, error)
}

var workloads = slices.Concat(ociWorkloads, directWorkloads, overheadWorkloads, scaleWorkloads, imageWorkloads, boxWorkloads, forkWorkloads, clientWorkloads, limitWorkloads, networkWorkloads)

func lockrun(dir string, args ...string) command {
	return command{program: "lockrun", args: args, dir: dir}
}

// as returns the command under a label, with a target.
func (c command) as(label string, target float64) command {
	c.label, c.target = label, target
	return c
}
