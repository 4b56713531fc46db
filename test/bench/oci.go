package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	floodRuns    = 1000
	floodAtOnce  = 16
	floodBatches = 4
)

var ociWorkloads = onCgroup2([]workload{
	{name: "oci-seccomp", title: "`run` of a bundle, with Docker's seccomp profile", headline: true, prepare: prepareRun},
	{name: "oci-plain", title: "`run` without seccomp", headline: true, prepare: preparePlainRun},
	{name: "oci-busy", title: "`run` with seccomp, while other work keeps every core busy", prepare: prepareBusyRun},
	{name: "oci-lifecycle", title: "`create`, `start` and `delete`, with seccomp", headline: true, runs: 100, prepare: prepareLifecycle},
	{name: "oci-exec", title: "`exec` into a running container, with seccomp", headline: true, prepare: prepareExec},
	{name: "oci-cold", title: "first `run`, with an empty seccomp cache", runs: 20, prepare: prepareColdRun},
	{name: "oci-flood", title: "1,000 runs with seccomp, 16 at a time", report: reportFlood},
})

func onCgroup2(group []workload) []workload {
	for i := range group {
		group[i].needsRoot, group[i].needsCgroup2 = true, true
	}
	return group
}

// ociRuntime is one runtime, with a state directory of its own inside dir.
type ociRuntime struct{ name, dir string }

func (r ociRuntime) id(suffix any) string {
	return fmt.Sprintf("bench-%s-%d-%v", r.name, os.Getpid(), suffix)
}

func (r ociRuntime) call(args ...string) command {
	return command{program: r.name, args: append([]string{"--root", filepath.Join(r.dir, r.name)}, args...)}
}

func (r ociRuntime) run(bundle string, suffix any) command {
	return r.call("run", "--bundle", bundle, r.id(suffix))
}

// eachRuntime returns lockrun's command, then crun's and runc's with these targets.
func (b *bench) eachRuntime(dir string, ofCrun, ofRunc float64, way func(ociRuntime) command) (commands []command) {
	targets := map[string]float64{"crun": ofCrun, "runc": ofRunc}
	for _, name := range []string{"lockrun", "crun", "runc"} {
		commands = append(commands, way(ociRuntime{name, dir}).as(name, targets[name]))
	}
	return b.installed(commands)
}

func prepareRun(b *bench, dir string) ([]command, error) {
	bundle, err := b.makeBundle(dir, "bundle")
	commands := b.eachRuntime(dir, 0.55, 0.15, func(r ociRuntime) command { return r.run(bundle, 0) })
	return append(commands, command{program: "floor", args: []string{filepath.Join(bundle, "rootfs")}, target: 2.8}), err
}

func preparePlainRun(b *bench, dir string) ([]command, error) {
	bundle, err := b.makeBundle(dir, "bundle", func(spec *specs.Spec) { spec.Linux.Seccomp = nil })
	return b.eachRuntime(dir, 0.95, 0, func(r ociRuntime) command { return r.run(bundle, 0) }), err
}

func prepareBusyRun(b *bench, dir string) ([]command, error) {
	bundle, err := b.makeBundle(dir, "bundle")
	for i := 0; i < runtime.NumCPU() && err == nil; i++ {
		err = b.keepCoreBusy()
	}
	return b.eachRuntime(dir, 0.8, 0, func(r ociRuntime) command { return r.run(bundle, 0) }), err
}

// keepCoreBusy starts a loop that lasts until the workload ends. It has a session of its own, as each run has,
// because the kernel may share the processors out by session.
func (b *bench) keepCoreBusy() error {
	loop := exec.Command(b.programs["sh"], "-c", "while :; do :; done")
	loop.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if err := loop.Start(); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() error {
		err := loop.Process.Kill()
		_ = loop.Wait() // it reports the kill
		return err
	})
	return nil
}

func prepareLifecycle(b *bench, dir string) ([]command, error) {
	bundle, err := b.makeBundle(dir, "bundle")
	return b.eachRuntime(dir, 0.8, 0, func(r ociRuntime) command {
		c := r.call("create", "--bundle", bundle, r.id(0))
		c.then = [][]string{r.call("start", r.id(0)).args, r.call("delete", "--force", r.id(0)).args}
		return c
	}), err
}

func idle(spec *specs.Spec) { spec.Process.Args = []string{"/bin/sleep", "3600"} }

// startContainer starts a container that runs until the workload ends, if the runtime is installed.
func (b *bench) startContainer(r ociRuntime, bundle string, suffix any) error {
	if b.programs[r.name] == "" {
		return nil
	}
	if _, err := b.time(r.call("run", "--detach", "--bundle", bundle, r.id(suffix))); err != nil {
		return err
	}
	b.later(r.call("delete", "--force", r.id(suffix)))
	return nil
}

func prepareExec(b *bench, dir string) ([]command, error) {
	bundle, err := b.makeBundle(dir, "bundle", idle)
	commands := b.eachRuntime(dir, 1, 0, func(r ociRuntime) command {
		err = errors.Join(err, b.startContainer(r, bundle, 0))
		return r.call("exec", r.id(0), "/bin/true")
	})
	return commands, err
}

func prepareColdRun(b *bench, dir string) ([]command, error) {
	bundle, err := b.makeBundle(dir, "bundle")
	return b.eachRuntime(dir, 0, 0, func(r ociRuntime) command {
		c := r.run(bundle, 0)
		// crun keeps its cache with its state.
		c.before = func() error { return errors.Join(emptyCache(), os.RemoveAll(filepath.Join(dir, r.name))) }
		return c
	}), err
}

func emptyCache() error { return os.RemoveAll(filepath.Join(os.Getenv("LOCKRUN_HOME"), "cache")) }

// reportFlood has lockrun and crun take turns, a batch at a time. A run that fails ends it.
func reportFlood(b *bench, w workload, dir string) ([]row, error) {
	bundle, err := b.makeBundle(dir, "bundle")
	if err != nil {
		return nil, err
	}
	runtimes := b.installed([]command{{program: "lockrun"}, {program: "crun"}})
	figures := make([]figure, len(runtimes))
	for batch := range floodBatches {
		for _, i := range order(batch, len(runtimes)) {
			took, err := b.flood(ociRuntime{runtimes[i].program, dir}, bundle)
			if err != nil {
				return nil, err
			}
			figures[i].value += took.Seconds()
		}
	}
	for i := range figures {
		f := &figures[i]
		f.name, f.target, f.text = runtimes[i].program, 1, fmt.Sprintf("%.1f s, %.0f a second, none failed", f.value, floodRuns/f.value)
	}
	return ratios(w, figures...), nil
}

func (b *bench) flood(r ociRuntime, bundle string) (time.Duration, error) {
	if err := b.execute(r.run(bundle, "warm")); err != nil {
		return 0, err
	}
	var started atomic.Int32
	var workers sync.WaitGroup
	failures := make([]error, floodAtOnce)
	start := time.Now()
	for worker := range floodAtOnce {
		workers.Go(func() {
			for failures[worker] == nil && started.Add(1) <= floodRuns/floodBatches {
				_, failures[worker] = b.time(r.run(bundle, worker))
			}
		})
	}
	workers.Wait()
	return time.Since(start), errors.Join(failures...)
}
