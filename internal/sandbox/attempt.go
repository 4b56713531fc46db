package sandbox

import (
	"cmp"
	"errors"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// isolation is one way to confine the command.
type isolation interface {
	name() string
	// prepare gets what the limits must know of. Even with an error, release follows.
	prepare() error
	// launch returns a process that is to become the init, and the command's.
	launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error)
	rulesets() []*landlock.Ruleset
	// filter returns the filter to load for a profile, and what takes its listener.
	filter(profile *seccomp.Filter, initPid int) (*seccomp.Filter, func(listener int) error)
	weaknesses() []string
	usage() scratchUsage
	// storePath leads to the layers until release.
	storePath() string
	// ending comes before the processes are killed, and ended and release after they are gone.
	ending()
	// ended returns once nothing writes to the layers.
	ended()
	release() error
}

// scratchUsage is the state of the sandbox's scratch filesystem.
type scratchUsage struct {
	// memory is how much of it counts against the memory limit.
	memory int64
	full   bool
}

// setUpError is a failure of the kernel's part in setting the sandbox up.
type setUpError struct{ error }

func (e setUpError) Error() string { return explainSetup(e.error).Error() }
func (e setUpError) Unwrap() error { return e.error }

// attempt sets the sandbox up, runs the command, and takes it all down again.
func (s *sandbox) attempt(isolation isolation) error {
	streams, err := stdio.Open(stdio.Options{
		MaxOutput: s.policy.MaxOutput, OtherUser: !s.user.isCaller(), CanTruncate: landlock.KernelABI() < landlock.ABITruncate,
	})
	if err != nil {
		return err
	}
	defer s.release(isolation)
	if err := s.prepare(isolation); err != nil {
		streams.Close()
		return err
	}

	var ended ending
	init, err := s.start(streams)
	if err == nil {
		ended = s.supervise(init, streams.Terminal, s.signals)
	} else if init != nil {
		s.kill(init)
	}
	if init != nil {
		s.measure(init.Wait())
	}
	isolation.ended()
	_ = s.limits.await() // start has reported its failure, or an earlier one
	ended.outOfDisk = ended.outOfDisk || err == nil && s.filledDisk(ended.status)
	if !ended.outOfMemory && s.limits.group.MemoryKills() > 0 {
		ended.outOfMemory, ended.byOuterLimit = true, !s.limits.group.ReachedMemoryLimit()
	}
	ended.outOfPids = ended.outOfPids || s.limits.sawPidsCap || s.limits.group.RefusedForks() > 0
	if releaseErr := s.limits.release(); releaseErr != nil {
		s.say.Emit(event.Failure{Err: releaseErr})
	}
	if err != nil {
		streams.Close()
		if ended.outOfMemory && s.policy.Memory > 0 {
			s.conclude(ending{outOfMemory: true, byOuterLimit: ended.byOuterLimit, status: killed})
			return nil
		}
		return err
	}
	if !drain(streams, s.signals) {
		return errors.New("interrupted while the command's output was waiting to be read")
	}
	stdout, stderr := streams.Dropped()
	s.result.NoteCut(s.policy.MaxOutput, stdout, stderr, streams.AreMerged(), s.say)
	s.conclude(ended)
	s.result.interrupted = ended.status.Signal() == unix.SIGINT && streams.Terminal != nil && streams.Terminal.JustTyped(unix.SIGINT)
	if err := streams.Err(); err != nil || len(s.policy.Cow) == 0 {
		return err
	}
	return s.settleChanges(isolation.storePath())
}

func (s *sandbox) prepare(isolation isolation) error {
	s.isolation = isolation
	if err := isolation.prepare(); err != nil {
		return err
	}
	s.limits = newLimits(s.policy, s.user, isolation.name() == policy.IsolationLandlock, s.store)
	return nil
}

func (s *sandbox) release(isolation isolation) {
	if s.gate != nil {
		s.gate.Close()
		s.gate = nil
	}
	if err := isolation.release(); err != nil {
		s.say.Emit(event.Failure{Err: err})
	}
}

// start takes the command as far as execve. Even with an error it may return an init, to be ended.
func (s *sandbox) start(streams *stdio.Streams) (*engine.Init, error) {
	process, spec, err := s.isolation.launch(streams)
	if err != nil {
		return nil, err
	}
	init, command, err := process.BecomeInit(s.policy.Timeout)
	if err != nil {
		process.Abort()
		return nil, setUpError{err}
	}
	defer command.Release()

	program, programErr := command.Confine(spec, s.isolation.rulesets())
	profile, err := s.filter()
	if err := cmp.Or(err, programErr); err != nil {
		return init, err
	}
	if err := s.admit(); err != nil {
		return init, err
	}
	named, err := streams.AddNamed(slices.Concat(s.callersArguments(), s.policy.Env), s.say)
	if err != nil {
		return init, err
	}
	command.Pass(named)
	if streams.Terminal != nil {
		streams.Terminal.Start()
	}
	filter, listen := s.isolation.filter(profile, init.Pid())
	if err := command.Exec(program, filter, listen); err != nil {
		return init, err
	}
	s.result.Enforced = s.enforced()
	return init, nil
}

// callersArguments returns the command without what an image added, which must not name the caller's descriptors.
func (s *sandbox) callersArguments() []string {
	if s.root == nil || s.policy.Entrypoint != "" {
		return s.command
	}
	if args := s.command[len(s.root.config.Entrypoint):]; !slices.Equal(args, s.root.config.Cmd) {
		return args
	}
	return nil
}

// enforced returns what confines a sandbox that has been set up.
func (s *sandbox) enforced() Enforced {
	return Enforced{Isolation: s.isolation.name(), LandlockABI: landlock.KernelABI(), Seccomp: true, Limits: s.limits.method()}
}
