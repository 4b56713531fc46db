// Package sandbox is `lockrun -- CMD`: it compiles a policy to an OCI spec and a Landlock ruleset,
// runs the command through the engine, and says how it ended.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/lockrun/lockrun/internal/datadir"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/view"
)

// sandbox is one run, from its policy to its result.
type sandbox struct {
	policy  policy.Policy
	command []string
	// say gives the user one line.
	say func(message string)

	user   identity
	view   *view.View
	limits *limits
	// scratch is a descriptor of the private filesystem, or -1.
	scratch int
	result  Result
}

// Run runs a command under a policy and returns how it ended. Every process, mount and cgroup of the
// run is gone by then. say is given each line for the user.
func Run(p policy.Policy, command []string, say func(string)) Result {
	s := &sandbox{policy: p, command: command, say: say, scratch: -1, result: newResult()}
	start := time.Now()
	if err := s.run(); err != nil {
		s.fail(err)
	}
	s.result.WallMillis = millis(time.Since(start))
	return s.result
}

func (s *sandbox) run() error {
	// These two take a while, and need nothing from the rest.
	signals := catchSignals()
	filter := inBackground(s.loadFilter)

	if err := s.resolve(); err != nil {
		return err
	}
	err := s.attempt(filter, signals)
	if idmap, ok := errors.AsType[*engine.IdmapError](err); ok {
		s.user.stayRoot(idmap.Source + " cannot be id-mapped")
		err = s.attempt(filter, signals)
	}
	return err
}

// resolve works out who the command is and what it sees.
func (s *sandbox) resolve() (err error) {
	if s.user, err = resolveUser(s.policy); err != nil {
		return err
	}
	cwd, _ := syscall.Getwd() // if it is gone, there is nothing to share
	caller := view.Caller{Cwd: cwd, Getenv: os.Getenv, HideSockets: landlock.KernelABI() < landlock.ABIUnixSocket}
	if len(s.command) > 0 {
		caller.Program = s.command[0]
	}
	if cache := datadir.Cache(); cache != "" && !s.policy.Explain {
		caller.Protect = []string{cache}
	}
	s.view, err = view.Build(s.policy, caller, s.user.home)
	return err
}

func (s *sandbox) loadFilter() (*seccomp.Filter, error) {
	profile, err := seccomp.DefaultProfile()
	if s.policy.Seccomp != "" {
		if profile, err = seccomp.ReadProfile(s.policy.Seccomp); err != nil {
			return nil, fmt.Errorf("--seccomp %w", err)
		}
	}
	if err != nil {
		return nil, err
	}
	filter, err := seccomp.Load(profile, seccomp.Options{Guard: true, CacheDir: datadir.Cache()})
	if err != nil && s.policy.Seccomp != "" {
		err = fmt.Errorf("--seccomp %s: %w", s.policy.Seccomp, err)
	}
	return filter, err
}

// inBackground starts work and returns a function that waits for it.
func inBackground[T any](work func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = work()
	}()
	return func() (T, error) {
		<-done
		return value, err
	}
}

// weaknesses lists each protection that is held by a weaker method than the usual one.
func (s *sandbox) weaknesses() []string {
	found := []string{}
	if s.user.staysRootBecause != "" {
		found = append(found, "the command runs as the host's root without capabilities, and can read root-only files in shared paths: "+
			s.user.staysRootBecause)
	}
	switch abi := landlock.KernelABI(); {
	case abi == 0:
		found = append(found, "this kernel has no Landlock, so mounts alone protect the files")
	case abi < landlock.ABIScopes && s.policy.Net == policy.NetHost:
		found = append(found, "--net host leaves the host's abstract Unix sockets open: Landlock closes them from Linux 6.12")
	}
	return append(found, s.limits.weaknesses()...)
}

// admit is the last check before the command starts.
func (s *sandbox) admit() error {
	s.result.Degraded = s.weaknesses()
	if all := strings.Join(s.result.Degraded, "; "); all != "" {
		if s.policy.Strict {
			return fmt.Errorf("refused by --strict: %s", all)
		}
		s.say("degraded: " + all)
	}
	if s.view.UnsharedCwd != "" && s.view.CwdHoldsHome {
		s.say(s.unsharedCwdHint())
	}
	return nil
}
