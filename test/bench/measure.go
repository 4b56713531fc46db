package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A command is one program's way to do a workload.
type command struct {
	program string // a key of bench.programs
	args    []string
	dir     string
	env     []string            // nil for the caller's
	user    *syscall.Credential // nil for the caller
	// extraFile, if set, is opened as descriptor 3.
	extraFile string

	// label names it in the report, if the program's name does not.
	label string
	// target is the most that the first command's time may be, as a multiple of this one's; or 0.
	target float64
	// before runs first, and is not timed.
	before func() error
	// then has the arguments of further calls, which are timed with the first.
	then [][]string
}

func (c command) name() string { return cmp.Or(c.label, c.program) }

// timings are one command's wall times.
type timings []time.Duration

// percentile is by nearest rank, in milliseconds.
func (t timings) percentile(p int) float64 {
	return slices.Sorted(slices.Values(t))[(len(t)*p+99)/100-1].Seconds() * 1000
}

func (t timings) median() float64 { return t.percentile(50) }

// installed leaves out the commands of missing peers.
func (b *bench) installed(commands []command) []command {
	return slices.DeleteFunc(commands, func(c command) bool { return b.programs[c.program] == "" })
}

// compare times the commands, and returns a row for the first against each other one.
func (b *bench) compare(w workload, commands []command) ([]row, error) {
	commands = b.installed(commands)
	samples, err := b.interleave(w, commands)
	if err != nil {
		return nil, err
	}
	figures := make([]figure, len(commands))
	for i, c := range commands {
		figures[i] = timeFigure(c.name(), samples[i])
		figures[i].target = c.target
		if w.headline && b.programs["time"] != "" {
			peak, err := b.peakMemory(c)
			if err != nil {
				return nil, err
			}
			figures[i].text += fmt.Sprintf(", %.1f MiB", peak)
		}
	}
	return ratios(w, figures...), nil
}

// interleave runs the commands in rotating order, so that neither drift nor the kernel's deferred
// clean-up falls on one of them alone.
func (b *bench) interleave(w workload, commands []command) ([]timings, error) {
	runs := min(b.runs, cmp.Or(w.runs, b.runs))
	warmup := min(b.warmup, 1+runs/10)
	samples := make([]timings, len(commands))
	for round := range warmup + runs {
		for _, i := range order(round, len(commands)) {
			took, err := b.time(commands[i])
			if err != nil {
				return nil, err
			}
			if round >= warmup {
				samples[i] = append(samples[i], took)
			}
		}
	}
	return samples, nil
}

// order rotates 0..n-1 by one each round, and reverses it every n rounds: rotation alone
// would have each command follow the same other one.
func order(round, n int) []int {
	indices := make([]int, n)
	for i := range indices {
		indices[i] = (round + i) % n
	}
	if round/n%2 == 1 {
		slices.Reverse(indices)
	}
	return indices
}

// time runs c once.
func (b *bench) time(c command) (time.Duration, error) {
	if b.ctx.Err() != nil {
		return 0, context.Cause(b.ctx)
	}
	if c.before != nil {
		if err := c.before(); err != nil {
			return 0, err
		}
	}
	_, took, err := b.call(c)
	return took, err
}

func (b *bench) execute(c command) error {
	_, _, err := b.call(c)
	return err
}

// call returns c's output. That goes to a file, since draining a pipe would be timed too.
func (b *bench) call(c command) (text string, took time.Duration, err error) {
	output, err := os.CreateTemp(b.dir, "output")
	if err != nil {
		return "", 0, err
	}
	defer os.Remove(output.Name())
	defer output.Close()

	var extraFiles []*os.File
	if c.extraFile != "" {
		file, err := os.Open(c.extraFile)
		if err != nil {
			return "", 0, err
		}
		defer file.Close()
		extraFiles = append(extraFiles, file)
	}

	var cmd *exec.Cmd
	start := time.Now()
	for _, args := range append([][]string{c.args}, c.then...) {
		cmd = exec.Command(b.programs[c.program], args...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = c.dir, c.env, output, output, extraFiles
		// In a session of its own, a run outlasts Ctrl-C and cleans up after itself.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.user, Setsid: true}
		if err = runWithin(cmd, 2*time.Minute); err != nil {
			break
		}
	}
	took = time.Since(start)
	written, _ := os.ReadFile(output.Name())
	if err != nil {
		err = fmt.Errorf("%.300s: %w\n%s", cmd, err, written)
	}
	return string(written), took, err
}

func runWithin(cmd *exec.Cmd, limit time.Duration) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	defer time.AfterFunc(limit, func() { _ = cmd.Process.Kill() }).Stop()
	return cmd.Wait()
}

// peakMemory returns, in MiB, the resident size of the largest process of c. It uses GNU time,
// because a direct child's figure would include this program's memory.
func (b *bench) peakMemory(c command) (float64, error) {
	prefix := []string{"-f", "peak %M", b.programs[c.program]}
	c.program, c.args, c.then = "time", slices.Concat(prefix, c.args), slices.Clone(c.then)
	for i, args := range c.then {
		c.then[i] = slices.Concat(prefix, args)
	}
	text, _, err := b.call(c)
	peak := 0
	for line := range strings.Lines(text) {
		if size, found := strings.CutPrefix(strings.TrimSpace(line), "peak "); found {
			kibibytes, _ := strconv.Atoi(size)
			peak = max(peak, kibibytes)
		}
	}
	if err == nil && peak == 0 {
		err = fmt.Errorf("%s is not GNU time", b.programs["time"])
	}
	return float64(peak) / 1024, err
}
