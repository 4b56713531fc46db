// Command bench measures lockrun against its targets, and the peers that it finds on PATH.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"
)

// bench is the state that the workloads share.
type bench struct {
	ctx      context.Context
	programs map[string]string // paths by name, lockrun's included
	config   string            // a config.json to use, or empty
	dir      string            // scratch space
	runs     int
	warmup   int
	// keepPages leaves the programs in the page cache as they were written.
	keepPages bool
	// cleanups end what the current workload has started.
	cleanups []func() error
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	if played, err := playNetworkEnd(os.Args[1:]); played {
		return err
	}
	var b bench
	lockrun := flag.String("lockrun", "bin/lockrun", "the `binary` to measure")
	only := flag.String("only", "", "run only the workloads whose name matches `regexp`; a name starts with its group")
	page := flag.String("docs", "", "write the table into this Markdown `file`, and the chart beside it")
	isolated := flag.String(isolatedFlag, "", "internal: measure this `workload` in the namespaces made for it")
	filtered := flag.Bool(filteredFlag, false, "internal: run a command under a seccomp filter that allows everything")
	flag.StringVar(&b.config, "config", "", "use this `file` as the bundle's config.json")
	flag.IntVar(&b.runs, "n", 200, "timed `runs` of each program, at most")
	flag.IntVar(&b.warmup, "warmup", 10, "untimed `runs` of each program, at most")
	flag.BoolVar(&b.keepPages, "keep-pages", false, "measure the programs as just after an install, not as after a reboot")
	flag.Parse()
	switch {
	case *filtered && flag.NArg() > 0:
		return execFiltered(flag.Args())
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case b.runs < 1 || b.warmup < 0:
		return errors.New("-n must be at least 1, and -warmup at least 0")
	}
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	selected := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !pattern.MatchString(w.name) })
	if len(selected) == 0 {
		return fmt.Errorf("-only: no workload matches %q", *only)
	}

	var stop func()
	b.ctx, stop = signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "lockrun-bench-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.dir) }()
	if err := b.findPrograms(*lockrun); err != nil {
		return err
	}
	if *isolated != "" {
		return b.measureIsolated(*isolated)
	}

	setting := b.describeSetting()
	fmt.Println(setting)
	rows, err := b.measureAll(selected)
	if *page != "" && b.ctx.Err() == nil {
		err = errors.Join(err, writePage(*page, setting, rows))
	}
	return err
}

// measureAll goes on after a workload has failed, and gives it a row that says so.
func (b *bench) measureAll(selected []workload) (all []row, failures error) {
	for _, w := range selected {
		fmt.Printf("\n%s: %s\n", w.name, w.title)
		var rows []row
		var err error
		switch {
		case w.needsRoot && os.Geteuid() != 0:
			fmt.Println("  skipped: needs root")
		case w.needsCgroup2 && !pureCgroup2():
			rows, err = b.isolate(w.name)
		default:
			rows, err = b.measure(w)
		}
		if b.ctx.Err() != nil {
			return nil, context.Cause(b.ctx)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", w.name, err))
			rows = []row{{Work: w.title, Lockrun: "failed"}}
		}
		printRows(rows)
		all = append(all, rows...)
	}
	return all, failures
}

// measure gives a workload a directory, with a LOCKRUN_HOME in it, and clears up after it.
func (b *bench) measure(w workload) (rows []row, err error) {
	dir := filepath.Join(b.dir, w.name)
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Setenv("LOCKRUN_HOME", filepath.Join(dir, "data"))); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.cleanUpTo(0)) }()
	if w.report != nil {
		return w.report(b, w, dir)
	}
	commands, err := w.prepare(b, dir)
	if err != nil {
		return nil, err
	}
	return b.compare(w, commands)
}

// later runs a command when the workload ends, even if it is interrupted.
func (b *bench) later(c command) {
	b.cleanups = append(b.cleanups, func() error { return b.execute(c) })
}

// cleanUpTo runs the newest cleanups, until count are left.
func (b *bench) cleanUpTo(count int) (err error) {
	for _, cleanUp := range slices.Backward(b.cleanups[count:]) {
		err = errors.Join(err, cleanUp())
	}
	b.cleanups = b.cleanups[:count]
	return err
}
