// Package namespaces is --isolation namespaces. It compiles a policy's view to an OCI spec, which the engine sets up.
// Start at [sandbox.Launch]. spec.go has the mounts, scratch.go the private space, and covers.go the hidden paths.
package namespaces

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/livehost"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sandbox/why/lookups"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

type sandbox struct {
	*isolation.Setup
	// gate is nil if nothing may pass to or from the host's network.
	gate   *gate.Gate
	covers []view.Cover
	// scratchPath leads to the tmpfs that holds the private space, through scratchFile. It is "" until that is mounted.
	scratchPath string
	scratchFile int
	mover       dirmove.Mover
	lookups     lookups.Listener
}

// New returns the isolation for one attempt to start a sandbox.
func New(setup *isolation.Setup) isolation.Isolation { return &sandbox{Setup: setup} }

func (s *sandbox) Name() string { return policy.IsolationNamespaces }

func (s *sandbox) Prepare() error {
	err := s.prepareStore()
	if err == nil && (s.UsesGate() || s.IsBox && s.Policy.Net == policy.NetNone) { // a box can be given rules later
		s.gate, err = gate.Open(s.GateConfig())
	}
	if err == nil {
		s.StartLimits(false)
	}
	return err
}

func (s *sandbox) prepareStore() error {
	switch {
	case s.IsBox && !store.HoldsUppers(s.Store.Dir):
		if s.Store.CopiesCow = true; s.Root != nil {
			return fmt.Errorf("the filesystem of %s cannot hold an overlay's files, which a box on an image needs; set LOCKRUN_HOME to a place on another", s.Store.Dir)
		}
	case !s.IsBox && (s.Root != nil || len(s.Policy.Cow) > 0):
		if err := s.Store.CreateForOverlays(s.Lowers); err != nil {
			return err
		}
	}
	return s.copyForeignCow()
}

// Launch has the engine make the namespaces while the view and the cgroup are still being built, and then completes the spec.
func (s *sandbox) Launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error) {
	c := engine.Container{Spec: baseSpec(s.User, s.Policy.Net), Files: streams.Files[:]}
	if cgroups.IsUnified() { // there the process is born in its cgroup; in v1 it joins later
		if err := s.Limits.Await(); err != nil {
			return nil, nil, err
		}
		c.Cgroup.Dirs = s.Limits.CgroupDirs()
	}
	var mounts livehost.Mounts
	var policyErr error
	process, err := engine.CreateEarly(c, func() (engine.Container, error) {
		mounts, policyErr = s.complete(&c)
		return c, policyErr
	})
	if policyErr != nil {
		return nil, nil, policyErr
	} else if err != nil {
		return nil, nil, isolation.SetupError{Err: err}
	}
	if terminal := streams.Terminal; terminal != nil {
		process.OpenTerminal(engine.Terminal{Replaces: terminal.Replaces, Owner: s.User.UID, Opened: terminal.Open})
	}
	if s.gate != nil {
		s.gate.AddSetupSteps(process.Plan())
	}
	if s.Policy.Net == policy.NetNone && (s.Policy.Why || s.IsBox) { // any command in a box can ask for --why
		s.lookups.AddSetupSteps(process.Plan())
	}
	process.EnterRoot()
	if err := s.replaceClosedDevices(process.Plan()); err != nil {
		process.Abort()
		return nil, nil, err
	}
	s.addOverlaysToMover(process.Plan())
	s.Follower.AddSetupSteps(process.Plan(), mounts, s.InstallsPackages())
	c.Spec.Process.User.AdditionalGids = s.GroupsOf(s.User) // only now, since no valid spec can keep the caller's
	return process, c.Spec.Process, nil
}

// complete adds to a container all that depends on the view.
func (s *sandbox) complete(c *engine.Container) (mounts livehost.Mounts, err error) {
	if err = cmp.Or(s.AwaitView(), s.Limits.Await()); err == nil {
		err = s.CheckLowers()
	}
	if err == nil && s.Store.CopiesCow {
		err = s.CopyCowShares()
	}
	if err != nil {
		return mounts, err
	}
	s.removeShareLinks()
	s.covers = s.View.Covers(s.Policy)
	scratch := s.scratch()
	scratch.Opened = func(fd int) error {
		s.scratchFile, s.scratchPath = fd, procfd.Path(fd)
		return nil
	}
	bare := s.barePlaceholders(scratch)
	c.Rootfs.SourcesHaveNoLinks, c.Rootfs.Scratch, c.Cgroup.Dirs = true, scratch, s.Limits.CgroupDirs()
	c.Spec.Process = s.Process(s.environment(s.gitAcrossOverlays(scratch)))
	c.Spec.Mounts = s.addMounts(c.Spec.Mounts, bare)
	c.Spec.Root.Readonly = s.Root == nil
	c.Spec.Linux.MaskedPaths = append(c.Spec.Linux.MaskedPaths, s.View.Masked...)

	mounts = livehost.Mounts{Covers: s.covers, BusyDirs: s.busyDirs(scratch, bare), HasOwnRoot: s.Root != nil, PatternShares: s.View.PatternShares}
	if mounts.MayBeKept = s.IsBox && len(scratch.Overlays) > 0; s.IsBox && len(s.Policy.Read)+len(s.Policy.Write) > 0 {
		mounts.Spec = s.mount
	}
	return mounts, nil
}

// addOverlaysToMover has a process that has entered its root hand overlays to the directory mover: those
// of the --cow shares, and those in which the box's own directories have become part of a lower layer.
func (s *sandbox) addOverlaysToMover(plan *nsexec.Plan) {
	add := func(dest, upper string) {
		plan.Doing("open", dest)
		plan.TakeFile(plan.Open(dest, unix.O_PATH), func(fd int) error {
			return s.mover.Add(fd, dirmove.Overlay{Inside: dest, Upper: s.StorePath() + "/" + upper})
		})
	}
	for _, m := range s.View.Mounts {
		switch isCow := m.Kind == view.Cow && !s.Store.CopiesCow; {
		case !isCow && !s.hasSharedLayers(m), s.View.Covering(m.Dest).Kind != m.Kind:
		case isCow:
			add(m.Dest, s.Store.CowLayer(m).Path)
		default:
			add(m.Dest, store.PrivateLayer(m.Name))
		}
	}
	if len(s.Store.StackOf(store.RootLayer)) > 0 {
		add("/", store.RootLayer)
	}
}

// Probe sets up a sandbox that shares nothing, and returns why that fails. Being granted a
// user namespace proves little: it may come without capabilities, or with no way to mount /proc.
func Probe(user identity.User, net string) error {
	process, err := engine.Create(engine.Container{
		Spec: baseSpec(user, net), Files: []int{0, 1, 2}, Rootfs: rootfs.Options{Scratch: &rootfs.Scratch{Size: 1 << 20}},
	})
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("a limit in /proc/sys/user is zero or used up")
	} else if err != nil {
		return err
	}
	defer process.Abort()
	process.EnterRoot()
	return process.Sync()
}

func (s *sandbox) Weaknesses() (found []event.Event) {
	if s.User.AsHostRoot != nil {
		asRoot := *s.User.AsHostRoot
		asRoot.WithCapabilities = s.InstallsPackages()
		found = append(found, asRoot)
	}
	return slices.Concat(found, s.landlockWeaknesses(), s.writableNodes())
}

func (s *sandbox) Notices() (notices []event.Event) {
	for _, value := range s.Policy.Publish {
		if wanted, _ := rule.ParsePublication(value); wanted.Host.Port() == 0 {
			address, _ := s.gate.Publish(value) // it is bound already
			notices = append(notices, event.PortPublished{Port: int(wanted.Port), Address: address})
		}
	}
	if s.Policy.AllowsHosts() {
		for _, file := range s.gate.Files() {
			if share := s.View.Covering(file.Path); share != nil {
				notices = append(notices, event.ResolverFileShadowed{Share: share.Dest, File: file.Path})
			}
		}
	}
	if s.Store.CopiesCow && len(s.Policy.Cow) > 0 {
		notices = append(notices, s.whyCowIsCopied())
	}
	return notices
}

func (s *sandbox) CheckUserSwitch() error { return nil }

func (s *sandbox) HasOwnTerminals() bool { return true }

func (s *sandbox) Filter(profile *seccomp.Filter, command isolation.Command) (*seccomp.Filter, func(int) error) {
	return s.mover.Filter(profile, broker.Config{Observer: command.Observer, HasRoom: command.HasRoom})
}

func (s *sandbox) AfterCommand(events event.Sink) {
	s.ReportUnsigned(cmp.Or(s.scratchPath, s.Store.Dir), events)
}

func (s *sandbox) ExplainFailure([]string, *broker.Obstacles) event.Event { return nil }

func (s *sandbox) Locate(path string) string { return path }

func (s *sandbox) Layers() []store.Layer {
	var paths []string
	for _, file := range s.configFiles() {
		paths = append(paths, file.Path)
	}
	return s.ListLayers(paths...)
}

func (s *sandbox) StorePath() string { return cmp.Or(s.Store.Dir, s.scratchPath) }

func (s *sandbox) ScratchUsage() limits.ScratchUsage {
	var stat unix.Statfs_t
	if s.scratchPath == "" || unix.Fstatfs(s.scratchFile, &stat) != nil {
		return limits.ScratchUsage{}
	}
	return limits.ScratchUsage{Memory: int64(stat.Blocks-stat.Bfree) * stat.Bsize, Full: stat.Bfree == 0 || stat.Ffree == 0}
}

func (s *sandbox) Gate() *gate.Gate { return s.gate }

func (s *sandbox) Lookups() *lookups.Listener { return &s.lookups }

func (s *sandbox) ForgetRefusals() {
	if s.gate != nil {
		s.gate.Forget()
	}
}

func (s *sandbox) Mover() *dirmove.Mover { return &s.mover }

func (s *sandbox) AwaitFileWork() { s.mover.WaitIdle() }

func (s *sandbox) BeforeKill() {}

func (s *sandbox) AfterExit() {
	s.mover.Stop()
	s.Follower.Stop()
}

func (s *sandbox) Release() error {
	if s.gate != nil {
		s.gate.Close()
	}
	s.AfterExit()
	s.lookups.Close()
	if s.scratchPath != "" {
		unix.Close(s.scratchFile)
	}
	return s.Store.Release()
}
