package sandbox

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/stdio"
)

// attempt sets the sandbox up, runs the command, and takes it all down again.
func (s *sandbox) attempt(filter func() (*seccomp.Filter, error), signals func() <-chan os.Signal) (err error) {
	if s.limits, err = newLimits(s.policy, s.user); err != nil {
		return err
	}
	streams, err := stdio.Open(stdio.Options{
		MaxOutput: s.policy.MaxOutput, OtherUser: s.user.hostUID != s.user.callerUID, CanTruncate: landlock.KernelABI() < landlock.ABITruncate,
	})
	if err != nil {
		return errors.Join(err, s.limits.release())
	}

	var ended ending
	init, err := s.start(streams, filter, signals)
	if err == nil {
		ended = s.supervise(init, streams.Terminal, signals())
	}
	if init != nil {
		init.Kill()
		s.measure(init.Wait())
	}
	if !ended.outOfMemory && s.limits.group.RanOutOfMemory() {
		ended.outOfMemory, ended.byOuterLimit = true, !s.limits.group.ReachedMemoryLimit()
	}
	ended.outOfPids = ended.outOfPids || s.limits.sawPidsCap || s.limits.group.RanOutOfPids()
	if releaseErr := s.limits.release(); releaseErr != nil {
		s.say(releaseErr.Error())
	}
	if err != nil {
		streams.Close()
		if ended.outOfMemory && s.policy.Memory > 0 {
			s.conclude(ending{outOfMemory: true, byOuterLimit: ended.byOuterLimit, status: killed})
			return nil
		}
		return err
	}
	if !drain(streams, signals()) {
		return errors.New("interrupted while the command's output was waiting to be read")
	}
	s.reportOutput(streams)
	s.conclude(ended)
	s.result.interrupted = ended.status.Signal() == unix.SIGINT && streams.Terminal != nil && streams.Terminal.JustTyped(unix.SIGINT)
	return streams.Err()
}

// start takes the command as far as execve. Even with an error it may return an init, to be ended.
func (s *sandbox) start(streams *stdio.Streams, loadFilter func() (*seccomp.Filter, error), signals func() <-chan os.Signal,
) (*engine.Init, error) {
	container := s.container(streams.Files[:])
	process, err := engine.Create(container)
	if err != nil {
		return nil, explainSetup(err)
	}
	if terminal := streams.Terminal; terminal != nil {
		signals() // from here on, a signal must not leave the terminal raw
		process.OpenTerminal(engine.Terminal{Replaces: terminal.Replaces, Owner: s.user.uid, Opened: terminal.Open})
	}
	process.EnterRoot()
	init, command, err := process.BecomeInit(s.policy.Timeout)
	if err != nil {
		process.Abort()
		return nil, explainSetup(err)
	}
	defer command.Release()

	program, programErr := command.Confine(container.Spec.Process, s.rulesets())
	filter, err := loadFilter()
	if err != nil {
		return init, err
	}
	if programErr != nil {
		return init, programErr
	}
	if err := s.admit(); err != nil {
		return init, err
	}
	signals()
	if streams.Terminal != nil {
		streams.Terminal.Start()
	}
	s.result.Enforced = Enforced{Isolation: "namespaces", LandlockABI: landlock.KernelABI(), Seccomp: true, Limits: s.limits.method()}
	return init, command.Exec(program, filter, nil)
}
