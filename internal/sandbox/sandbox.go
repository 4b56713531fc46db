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

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/cover"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/background"
	"github.com/lockrun/lockrun/internal/sys/datadir"
)

// sandbox is one run, from its policy to its result.
type sandbox struct {
	policy  policy.Policy
	command []string
	// say gives the user one line.
	say event.Sink
	// pinned is set for a box, and gives each of its paths the one without links that it had at first.
	pinned map[string]string
	// callerEnv is the environment of whoever asked for the sandbox.
	callerEnv []string
	// refused is told of each destination that the gate turns down.
	refused func(gate.Refusal)
	// unreachable, if set, takes the gate's other lines in place of say.
	unreachable func(line string)
	// lapsed is told when the host displaces a cover. A single run gathers those in lapses, and may signal mustEnd.
	lapsed  func(cover.Lapse)
	lapses  *lapses
	mustEnd chan struct{}
	// cowSince is when the sandbox began to see its --cow shares.
	cowSince time.Time
	// cowBaselines reveal the host's later edits there that move no ctime.
	cowBaselines baselines

	root *ownRoot
	user identity
	// view is set once awaitView has returned.
	view      *view.View
	awaitView func() error
	filter    func() (*seccomp.Filter, error)
	signals   <-chan os.Signal

	// These belong to one attempt.
	isolation isolation
	limits    *limits
	store     store
	gate      *gate.Gate
	host      *liveHost
	// noNamespaces is why lockrun fell back from them, if it did.
	noNamespaces error

	result Result
}

// Run runs a command under a policy and returns how it ended. Every process, mount and cgroup of the
// run is gone by then. say is given each line for the user.
func Run(p policy.Policy, command []string, say event.Sink) Result {
	s := &sandbox{policy: p, command: command, say: say, callerEnv: os.Environ(), result: newResult()}
	start := time.Now()
	var refusals refusals
	s.refused = func(refusal gate.Refusal) {
		say.Emit(event.Line(refusal.String()))
		refusals.add(refusal)
	}
	s.lapsed, s.lapses, s.mustEnd = s.noteLapse, &lapses{}, make(chan struct{}, 1)
	if err := s.run(); err != nil {
		s.fail(err)
	}
	s.root.close()
	s.result.WallMillis, s.result.Refused = millis(time.Since(start)), refusals.all()
	return s.result
}

func (s *sandbox) run() (err error) {
	if err := s.resolve(); err != nil {
		return err
	}
	if s.command, err = s.root.commandFor(s.policy, s.command); err != nil {
		return err
	}
	if err := s.prepareChanges(); err != nil {
		return err
	}
	if s.signals, err = catchSignals(); err != nil {
		return err
	}
	err = s.isolate(s.attempt)
	for _, path := range s.replacedPaths() {
		s.say.Emit(event.Line(path + " was replaced or removed on the host during the run, and the command still had the old one"))
	}
	return errors.Join(s.lapses.addTo(&s.result), err)
}

// resolve opens the root filesystem, and finds the user in it.
func (s *sandbox) resolve() (err error) {
	if err := CheckNotNested(); err != nil {
		return err
	}
	if s.root, err = openRoot(s.policy, s.say); err != nil {
		return err
	}
	if dir := s.policy.Rootfs; dir != "" {
		if err := view.Pin(s.pinned, dir, s.root.dir); err != nil {
			return fmt.Errorf("--rootfs %s: %w", dir, err)
		}
	}
	s.user, err = resolveUser(s.policy, s.root, s.store.lasting)
	return err
}

// isolate makes attempts, from the strongest isolation down, until one starts or the policy is to blame.
func (s *sandbox) isolate(try func(isolation) error) (err error) {
	attempt := func(isolation isolation) error {
		s.host = newLiveHost()
		return try(isolation)
	}
	// These take a while, and the namespaces can be made meanwhile.
	built := background.Start(s.buildView)
	s.awaitView = func() (err error) {
		s.view, err = built()
		return err
	}
	s.filter = background.Start(s.loadFilter)

	if s.policy.Isolation != policy.IsolationLandlock {
		err = attempt(&inNamespaces{sandbox: s})
		if idmap, ok := errors.AsType[*engine.IdmapError](err); ok {
			s.user.stayRoot(idmap.Source + " cannot be id-mapped")
			err = attempt(&inNamespaces{sandbox: s})
		}
		if err := s.mayFallBack(err); s.noNamespaces == nil || err != nil {
			return err
		}
	}
	s.user.stayCaller()
	err = attempt(&onHost{sandbox: s})
	if _, refused := errors.AsType[refusal](err); refused && s.noNamespaces != nil {
		return fmt.Errorf("%w, and this host gives no namespaces (%w); see lockrun check", err, s.noNamespaces)
	}
	return err
}

// mayFallBack looks at how an attempt with namespaces ended. If the host is to blame, and not the
// policy, it sets noNamespaces, and returns an error only if the run cannot do without them.
func (s *sandbox) mayFallBack(err error) error {
	if _, inSetUp := errors.AsType[setUpError](err); !inSetUp {
		return err
	}
	if s.noNamespaces = probeNamespaces(s.user, s.policy.Net); s.noNamespaces == nil {
		return err
	}
	switch {
	case s.policy.Isolation == policy.IsolationNamespaces:
		return fmt.Errorf("this host gives no namespaces (%w); see lockrun check", s.noNamespaces)
	case s.policy.Strict:
		return fmt.Errorf("refused by --strict: this host gives no namespaces (%w); see lockrun check", s.noNamespaces)
	}
	return nil
}

func (s *sandbox) buildView() (*view.View, error) {
	return view.Build(s.policy, s.caller(), s.user.home)
}

func (s *sandbox) caller() view.Caller {
	caller := view.Caller{Getenv: s.getenv, Box: s.pinned != nil, Pinned: s.pinned, HideSockets: landlock.KernelABI() < landlock.ABIUnixSocket}
	caller.Cwd, _ = syscall.Getwd() // if it is gone, there is nothing to share
	caller.Command, caller.Environ = s.command, s.callerEnv
	if s.root != nil {
		caller.Root = s.root
	}
	if cache := datadir.Cache(); cache != "" && !s.policy.Explain {
		caller.Protect, caller.Conceal = []string{cache}, []string{datadir.Data()}
	}
	return caller
}

// weaknesses lists each protection that is held by a weaker method than the usual one.
func (s *sandbox) weaknesses() []string {
	found := []string{}
	if s.noNamespaces != nil {
		found = append(found, fmt.Sprintf("this host gives no namespaces (%v), so Landlock and seccomp alone confine the command; see lockrun check", s.noNamespaces))
	}
	return append(append(found, s.isolation.weaknesses()...), s.limits.weaknesses()...)
}

// admit is the last check before the command starts.
func (s *sandbox) admit() error {
	s.result.Degraded = s.weaknesses()
	if unwatched, err := s.watchHost(); err != nil {
		return err
	} else if unwatched != nil {
		s.result.Degraded = append(s.result.Degraded, fmt.Sprintf(coversAreSampled, unwatched))
	}
	if all := strings.Join(s.result.Degraded, "; "); all != "" {
		if s.policy.Strict {
			return fmt.Errorf("refused by --strict: %s", all)
		}
		s.say.Emit(event.Line("degraded: " + all))
	}
	for _, warning := range s.view.Warnings {
		s.say.Emit(event.Line(warning))
	}
	if s.view.UnsharedCwd != "" && s.view.CwdHoldsHome {
		s.say.Emit(event.Line(s.unsharedCwdHint()))
	}
	return nil
}
