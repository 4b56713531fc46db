package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
}

// measure runs the workload's commands in rotating order, so that neither drift nor the
// kernel's deferred clean-up falls on one of them alone, and prints the result.
func (b *bench) measure(ctx context.Context, w workload) error {
	dir := filepath.Join(b.dir, w.name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	commands, err := w.prepare(b, dir)
	if err != nil {
		return err
	}
	commands = slices.DeleteFunc(commands, func(c command) bool { return b.programs[c.program] == "" })

	samples := make([][]time.Duration, len(commands))
	for round := range b.warmup + b.runs {
		for _, i := range order(round, len(commands)) {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			took, err := b.time(commands[i])
			if err != nil {
				return err
			}
			if round >= b.warmup {
				samples[i] = append(samples[i], took)
			}
		}
	}
	printTable(commands, samples)
	return nil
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

// time runs c once. Its output goes to a file, since draining a pipe would be timed too.
func (b *bench) time(c command) (time.Duration, error) {
	output, err := os.Create(filepath.Join(b.dir, "output"))
	if err != nil {
		return 0, err
	}
	defer func() { _ = output.Close() }()

	cmd := exec.Command(b.programs[c.program], c.args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.dir, c.env, output, output
	// In a session of its own, a run outlasts Ctrl-C and cleans up after itself.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.user, Setsid: true}
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	watchdog := time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() })
	defer watchdog.Stop()
	if err := cmd.Wait(); err != nil {
		text, _ := os.ReadFile(output.Name())
		return 0, fmt.Errorf("%s: %w\n%s", cmd, err, text)
	}
	return time.Since(start), nil
}

func printTable(commands []command, samples [][]time.Duration) {
	fmt.Printf("  %-8s %10s %10s %16s\n", "", "median", "p99", "lockrun / this")
	lockrun := percentile(samples[0], 50)
	for i, c := range commands {
		median := percentile(samples[i], 50)
		fmt.Printf("  %-8s %7.2f ms %7.2f ms %16.2f\n", c.program, median, percentile(samples[i], 99), lockrun/median)
	}
}

// percentile returns the nearest-rank percentile, in milliseconds.
func percentile(samples []time.Duration, p int) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[(len(sorted)*p+99)/100-1].Seconds() * 1000
}
