// Package sandbox turns a policy into a running sandbox, supervises the commands in it, and says how each ended.
//
// [Run] is a single run, and an [Instance] is the sandbox of a box. Both are set up by the steps in sandbox.go,
// and in both an [Execution] supervises each command. Each package beneath this one does one part of the work.
package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/isolation/namespaces"
	"github.com/lockrun/lockrun/internal/sandbox/isolation/onhost"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/livehost"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sandbox/sysroot"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/background"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/deadline"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// sandbox is what a single run and a box have in common. Its set-up is resolve, isolate and admit, in that order.
type sandbox struct {
	isolation.Setup
	// pinnedPaths are a box's [PinnedInputs.Paths].
	pinnedPaths map[string]string
	// fileVariables come from --env-file. isRestored is set if a box has them from when it was made.
	fileVariables []safejson.Name
	isRestored    bool
	project       projectState
	// accepted is the policy that a box was made with, or last updated to.
	accepted policy.Policy
	// willStart is false while a policy is only being resolved or explained.
	willStart bool
	// awaitProfile returns the seccomp filter, which is loaded in the background. profileTypos is set by then.
	awaitProfile func() (*seccomp.Filter, error)
	profileTypos seccomp.Typos
	isolation    isolation.Isolation
	// noNamespaces is why lockrun fell back to --isolation landlock, if it did.
	noNamespaces error

	// These are set by admit.
	processes  processes
	weaknesses []event.Event
	watcher    *limits.Watcher

	// clock times the commands. allocationBrokers answer fallocate for those that have no other broker.
	clock             deadline.Clock
	allocationBrokers broker.Group
	// rlimitRaises counts a box's updates that raised an rlimit, which the processes that were running cannot follow.
	rlimitRaises atomic.Int64

	// mutex guards the rest.
	mutex      sync.Mutex
	executions []*Execution
	// gateHasReported is set once the gate has named a destination, which it does only once until it is reset.
	gateHasReported bool
	// pastLapses are all since the start, and unreportedLapses those that no command has been told of.
	pastLapses, unreportedLapses []event.Event
}

// processes are those of a running sandbox.
type processes interface {
	limits.Processes
	// Orphans lists the processes that belong to no running command.
	Orphans() []int
	// Kill ends the whole sandbox.
	Kill()
}

// lacksNamespaces returns the error for a policy that needs namespaces. prefix says why it does.
func (s *sandbox) lacksNamespaces(prefix string) error {
	return event.HostError{Err: fmt.Errorf("%sthis host gives no namespaces (%w)", prefix, s.noNamespaces)}
}

func refusedByStrict(weaknesses ...event.Event) error {
	return errors.New("refused by --strict: " + event.Join(weaknesses))
}

// resolve opens the root filesystem, and finds the user in it. Root must be closed, even after an error.
func (s *sandbox) resolve() (err error) {
	if err := CheckNotNested(); err != nil {
		return err
	}
	if s.Policy.Image != "" && s.Policy.Isolation == policy.IsolationLandlock { // refused before the image is pulled
		return isolation.NeedsNamespaces("--image")
	}
	if err := s.resolveInputs(); err != nil {
		return err
	}
	if s.Root, err = sysroot.Open(s.Policy, s.Events); err != nil {
		return err
	}
	if dir := s.Policy.Rootfs; dir != "" {
		if err := view.Pin(s.pinnedPaths, dir, s.Root.Dir); err != nil {
			return fmt.Errorf("--rootfs %s: %w", dir, err)
		}
	}
	s.User, err = identity.Resolve(s.Policy, s.Root, s.IsBox)
	return err
}

// isolate calls attempt with each isolation, the strongest first, until one starts or the policy is to blame.
func (s *sandbox) isolate(attempt func() error) (err error) {
	try := func(newIsolation func(*isolation.Setup) isolation.Isolation) error {
		s.Follower, s.isolation = livehost.New(), newIsolation(&s.Setup)
		return attempt()
	}
	s.NetworkEvents = s.noteNetworkEvent
	// These take a while, and the namespaces can be made meanwhile.
	s.willStart = true
	built := background.Start(func() (*view.View, error) { return s.buildView(s.CallerVariable) })
	s.AwaitView = func() (err error) {
		s.View, err = built()
		return err
	}
	s.awaitProfile = background.Start(s.loadProfile)

	if s.Policy.Isolation != policy.IsolationLandlock {
		err = s.findIDs(func() error { return try(namespaces.New) })
		// The kernel cannot mount a file that the host has replaced since it was opened.
		for retries := 2; retries > 0 && isSetupError(err) && errors.Is(err, syscall.ENOENT); retries-- {
			err = try(namespaces.New)
		}
		if isSetupError(err) {
			s.noNamespaces = namespaces.Probe(s.User, s.Policy.Net)
		}
		switch {
		case s.noNamespaces == nil:
			return err
		case s.Policy.Isolation == policy.IsolationNamespaces:
			return s.lacksNamespaces("")
		case s.Policy.Strict:
			return s.lacksNamespaces("refused by --strict: ")
		}
	}
	s.User.StayCaller()
	err = try(onhost.New)
	if isUnsupported(err) && s.noNamespaces != nil {
		return s.lacksNamespaces(err.Error() + ", and ")
	}
	return err
}

func isUnsupported(err error) bool {
	_, is := errors.AsType[isolation.UnsupportedError](err)
	return is
}

func isSetupError(err error) bool {
	_, is := errors.AsType[isolation.SetupError](err)
	return is
}

func (s *sandbox) buildView(getenv func(name string) string) (*view.View, error) {
	caller := view.Caller{
		Getenv: getenv, Environ: s.CallerEnv, Command: s.Args, Box: s.IsBox, IsRestored: s.isRestored, Pinned: s.pinnedPaths,
		HideSockets: landlock.KernelABI() < landlock.ABIUnixSocket, Accepted: s.accepted,
	}
	caller.Cwd, _ = syscall.Getwd() // if it is gone, there is nothing to share
	if s.Root != nil {
		caller.Root = s.Root
	}
	if cache := datadir.Cache(); cache != "" && !s.Policy.Explain {
		caller.CacheDir, caller.Protect, caller.Conceal = cache, []string{cache}, []string{datadir.Data()}
	}
	caller.PresetDir = policy.PresetDir()
	if err := s.describeProject(&caller); err != nil {
		return nil, err
	}
	return view.Build(s.Policy, caller, s.User.Home)
}

// admit is the last check before any command starts. If the sandbox passes, it starts the watcher of the limits.
func (s *sandbox) admit(processes processes) error {
	s.processes, s.weaknesses = processes, nil
	if err := s.isolation.Gate().AwaitReady(); err != nil {
		return err
	}
	if err := s.recordIDs(); err != nil {
		return err
	}
	if s.noNamespaces != nil {
		s.weaknesses = append(s.weaknesses, event.NoNamespaces{Cause: s.noNamespaces})
	}
	s.weaknesses = slices.Concat(s.weaknesses, s.isolation.Weaknesses(), s.Limits.Weaknesses())
	s.noteProfileTypos()
	if err := checkTmpfsIsCounted(s.Policy, s.Limits); err != nil {
		return err
	}
	if noInotify, err := s.Follower.Start(s.View, s.isFollowed, s.noteLapse, s.undoRedirects); err != nil {
		return err
	} else if noInotify != nil {
		s.weaknesses = append(s.weaknesses, event.CoversAreSampled{Cause: noInotify})
	}
	if len(s.weaknesses) > 0 {
		if s.Policy.Strict {
			return refusedByStrict(s.weaknesses...)
		}
		s.Events.Emit(event.Degraded{Weaknesses: s.weaknesses})
	}
	for _, notice := range slices.Concat(s.isolation.Notices(), s.View.Events) {
		s.Events.Emit(notice)
	}
	if s.View.UnsharedCwd != "" && s.View.CwdHoldsHome {
		s.Events.Emit(event.CwdNotShared{Dir: s.View.UnsharedCwd})
	}
	s.admitProject()
	s.watcher = s.Limits.Watch(limits.Target{Processes: processes, Scratch: s.isolation.ScratchUsage, StoreSize: s.storeSize, Exceeded: s.killAll})
	return nil
}

// enforced returns what confines a sandbox that has been admitted.
func (s *sandbox) enforced() result.Enforced {
	return result.Enforced{Isolation: s.isolation.Name(), LandlockABI: landlock.KernelABI(), Seccomp: true, Limits: s.Limits.Method()}
}

// report tells the user of a failure in cleaning up, if there was one.
func (s *sandbox) report(err error) {
	if err != nil {
		s.Events.Emit(event.Failure{Err: err})
	}
}
