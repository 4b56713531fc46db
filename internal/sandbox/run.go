package sandbox

import (
	"cmp"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// singleRun is a sandbox that is set up for one command, and ends with it.
type singleRun struct {
	sandbox
	execution *Execution
	// mustEnd is closed to kill the command. Only the goroutine that waits for the init may signal it.
	mustEnd chan struct{}
	signals <-chan os.Signal
	// cowSince is when the sandbox began to see its --cow shares. cowBaselines are their states then, by directory.
	cowSince     time.Time
	cowBaselines map[string]*changes.Baseline
}

// Run runs a command under a policy and returns how it ended. Every process, mount and cgroup of the run is gone by then.
func Run(p policy.Policy, args []string, events event.Sink) result.Result {
	r := &singleRun{mustEnd: make(chan struct{})}
	r.Policy, r.Args, r.CallerEnv, r.Events = p, args, os.Environ(), events
	r.execution = r.newExecution(Command{Timeout: p.Timeout, CPUTime: p.CPUTime, Events: events})
	r.execution.register(func() { close(r.mustEnd) })
	err := r.run()
	r.closeProject()
	r.Root.Close()
	return r.execution.complete(err)
}

func (r *singleRun) run() (err error) {
	if err := r.resolve(); err != nil {
		return err
	}
	if r.Args, err = r.Root.Command(r.Policy, r.Args); err != nil {
		return err
	}
	r.execution.command.Args = r.Args
	if err := r.prepareChanges(); err != nil {
		return err
	}
	if r.signals, err = stdio.CatchSignals(); err != nil {
		return err
	}
	err = r.isolate(r.attempt)
	r.reportReplacedShares(r.Events)
	return err
}

// attempt sets the sandbox up, runs the command, and takes it all down again.
func (r *singleRun) attempt() error {
	e := r.execution
	streams, err := stdio.Open(stdio.Options{
		MaxOutput: r.Policy.MaxOutput, OtherUser: !r.User.IsCaller(), CanTruncate: landlock.KernelABI() < landlock.ABITruncate, Events: r.Events,
	})
	if err != nil {
		return err
	}
	defer func() { r.report(r.isolation.Release()) }()
	if err := r.isolation.Prepare(); err != nil {
		streams.Close()
		return err
	}
	init, err := r.start(streams)
	if err != nil {
		return r.abandon(init, streams, err)
	}
	status, killedFor := r.await(init, streams)
	r.reap(init)
	// The repository is checked before anything can block, and the reports follow the command's output.
	var notices []event.Event
	findings, unsafe := r.leaveProject(e, func() bool { return true }, func(notice event.Event) { notices = append(notices, notice) })
	reached := e.findLimitsReached(status, killedFor)
	r.report(r.Limits.Release())
	err = streams.CloseUnlessInterrupted(r.signals)
	for _, notice := range notices {
		r.Events.Emit(notice)
	}
	if e.reportFindings(findings, unsafe); err != nil {
		return err
	}
	e.result.SetTruncated(streams.ReportTruncation())
	e.conclude(status, reached)
	e.result.Interrupted = status.Signal() == unix.SIGINT && streams.Terminal != nil && streams.Terminal.JustTyped(unix.SIGINT)
	if err := streams.Err(); err != nil {
		return err
	}
	return r.finishChanges()
}

// start takes the command as far as execve. Even with an error it may return an init, which must then be ended.
func (r *singleRun) start(streams *stdio.Streams) (*engine.Init, error) {
	first, spec, err := r.isolation.Launch(streams)
	if err != nil {
		return nil, err
	}
	// The init keeps the deadline too, since lockrun may be stopped.
	init, process, err := first.BecomeInit(r.Policy.Timeout)
	if err != nil {
		first.Abort()
		return nil, isolation.SetupError{Err: err}
	}
	defer process.Release()
	program, programErr := process.Confine(spec, r.isolation.Rulesets())
	profile, err := r.awaitProfile()
	if err := cmp.Or(err, programErr); err != nil {
		return init, err
	}
	if err := r.admit(initProcesses{init}); err != nil {
		return init, err
	}
	named, err := streams.PassNamed(slices.Concat(r.callersArguments(), r.Policy.Env))
	if err != nil {
		return init, err
	}
	process.Pass(named)
	r.execution.enterProject()
	if streams.Terminal != nil {
		streams.Terminal.Start()
	}
	r.execution.startLimits(init.Pid)
	return init, r.execution.exec(process, program, profile)
}

// callersArguments returns the command without what an image added, which must not name the caller's descriptors.
func (r *singleRun) callersArguments() []string {
	if r.Root == nil || r.Policy.Entrypoint != "" {
		return r.Args
	}
	if args := r.Args[len(r.Root.Config.Entrypoint):]; !slices.Equal(args, r.Root.Config.Cmd) {
		return args
	}
	return nil
}

// await forwards signals until the command ends or must be ended, and then kills every process.
func (r *singleRun) await(init *engine.Init, streams *stdio.Streams) (status unix.WaitStatus, killedFor limits.Set) {
	reports := readReports(init)
	defer func() {
		r.kill(init)
		for range reports { // the reader must be done before its socket is closed
		}
	}()
	for {
		select {
		case <-r.mustEnd:
			return result.StatusKilled, r.execution.stopLimits()
		case signal := <-r.signals:
			r.watcher.WithoutThaw(func() { streams.Forward(signal.(unix.Signal), init) })
		case report := <-reports:
			if report.Status.Stopped() {
				r.watcher.WithoutThaw(func() { streams.CommandStopped(report.Status.StopSignal(), init) })
				continue
			}
			if r.execution.stopLimits(); report.Deadline {
				killedFor = limits.Timeout
			}
			return report.Status, killedFor
		}
	}
}

// readReports yields each stop of the command, and then its end.
func readReports(init *engine.Init) <-chan nsexec.Event {
	reports := make(chan nsexec.Event, 1)
	go func() {
		defer close(reports)
		for {
			report, err := init.NextEvent()
			if err != nil || report.Deadline {
				report.Status = result.StatusKilled
			}
			if reports <- report; !report.Status.Stopped() {
				return
			}
		}
	}()
	return reports
}

func (r *singleRun) kill(init *engine.Init) {
	r.isolation.BeforeKill()
	init.Kill()
}

// reap returns once the killed processes are gone, and notes what they used.
func (r *singleRun) reap(init *engine.Init) {
	r.watcher.Stop()
	if usage := init.Wait(); r.Policy.Result != "" {
		cpuTime, peakMemory := r.Limits.Usage(usage)
		r.execution.result.CPUMillis, r.execution.result.PeakMemoryBytes = result.Millis(cpuTime), peakMemory
	}
	r.isolation.AfterExit()
}

// abandon takes down a sandbox whose command did not start. If --memory left no room for the set-up, that is the result.
func (r *singleRun) abandon(init *engine.Init, streams *stdio.Streams, failure error) error {
	if init != nil {
		r.kill(init)
		r.reap(init)
	}
	_ = r.Limits.Await() // failure is its error, or an earlier one
	reached := r.Limits.ReachedSince(limits.Mark{}) &^ limits.Pids
	r.report(r.Limits.Release())
	streams.Close()
	if !reached.Has(limits.Memory) || r.Policy.Memory == 0 {
		return failure
	}
	r.execution.conclude(result.StatusKilled, reached)
	return nil
}

// initProcesses are those of a single run, all of which belong to its one command.
type initProcesses struct{ *engine.Init }

func (initProcesses) IsEmpty() bool      { return false }
func (initProcesses) Orphans() []int     { return nil }
func (initProcesses) ReviveSupervisors() {}
