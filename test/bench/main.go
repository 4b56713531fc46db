// Command bench times lockrun's start-up against the peers that it finds on PATH.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// peerNames are the programs that lockrun is compared with, where they are installed.
var peerNames = []string{"crun", "runc", "bwrap", "floor"}

// bench is what the workloads share.
type bench struct {
	programs map[string]string // paths by name, lockrun's included
	config   string            // a config.json to use, or empty
	dir      string            // scratch space
	runs     int
	warmup   int
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	var b bench
	lockrun := flag.String("lockrun", "bin/lockrun", "the `binary` to measure")
	only := flag.String("only", "", "run only the workloads whose name matches `regexp`")
	isolated := flag.String(isolatedFlag, "", "internal: measure this `workload` in the namespaces made for it")
	flag.StringVar(&b.config, "config", "", "use this `file` as the bundle's config.json")
	flag.IntVar(&b.runs, "n", 200, "timed `runs` of each program")
	flag.IntVar(&b.warmup, "warmup", 10, "untimed `runs` of each program")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if b.runs < 1 || b.warmup < 0 {
		return errors.New("-n must be at least 1, and -warmup at least 0")
	}
	selected, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "lockrun-bench-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.dir) }()
	if err := b.findPrograms(*lockrun); err != nil {
		return err
	}

	if *isolated != "" {
		return b.measureIsolated(ctx, *isolated)
	}
	b.printVersions()
	for _, w := range workloads {
		if !selected.MatchString(w.name) {
			continue
		}
		fmt.Printf("\n%s: %s\n", w.name, w.title)
		switch {
		case w.needsRoot && os.Geteuid() != 0:
			fmt.Println("  skipped: needs root")
		case w.needsCgroup2 && !pureCgroup2():
			err = isolate(ctx, w.name)
		default:
			err = b.measure(ctx, w)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

// findPrograms locates the peers, and copies lockrun to where an unprivileged user can run it
// and a rebuild cannot change it halfway.
func (b *bench) findPrograms(lockrun string) error {
	b.programs = map[string]string{"lockrun": filepath.Join(b.dir, "lockrun")}
	for _, name := range peerNames {
		if path, err := exec.LookPath(name); err == nil {
			b.programs[name] = path
		}
	}
	if err := os.Chmod(b.dir, 0o755); err != nil {
		return err
	}
	return copyProgram(lockrun, b.programs["lockrun"])
}

func copyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}

func (b *bench) printVersions() {
	var host unix.Utsname
	_ = unix.Uname(&host) // fails only on a bad pointer
	fmt.Printf("Linux %s; %d interleaved runs of each program after %d to warm up\n",
		unix.ByteSliceToString(host.Release[:]), b.runs, b.warmup)
	for _, name := range append([]string{"lockrun"}, peerNames...) {
		fmt.Printf("  %-8s %s\n", name, b.version(name))
	}
}

func (b *bench) version(name string) string {
	switch {
	case b.programs[name] == "":
		return "not on PATH"
	case name == "floor": // it would take any argument for a root filesystem
		return "the bare system calls"
	}
	out, err := exec.Command(b.programs[name], "--version").Output()
	if err != nil {
		return "version unknown"
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}
