package isolation

import (
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/livehost"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/sysroot"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Setup is what an isolation builds a sandbox from.
type Setup struct {
	Policy policy.Policy
	// IsBox is false for a single run. Nothing else in the sandbox packages says which of the two it is.
	IsBox bool
	// Args is a single run's command.
	Args []string
	// CallerEnv is the environment of whoever asked for the sandbox.
	CallerEnv []string
	// Events takes those of the set-up, and NetworkEvents the gate's, which go on while commands run.
	Events, NetworkEvents event.Sink

	Root *sysroot.Root
	User identity.User
	// View is built in the background, and is set once AwaitView has returned.
	View       *view.View
	AwaitView  func() error
	Store      store.Store
	HostMounts rootfs.MountTable

	// Limits and Follower are new in each attempt to start the sandbox.
	Limits   *limits.Limits
	Follower *livehost.Follower
}

// StartLimits sets Limits, once the store is in its place.
func (s *Setup) StartLimits(onHost bool) {
	// The root of a box on an image can become any user.
	hasManyUsers := s.InstallsPackages() && s.User.UIDs.HasSeveral()
	s.Limits = limits.New(limits.Config{
		Policy: s.Policy, IsBox: s.IsBox, OnHost: onHost, StoreDir: s.Store.Dir,
		HasPrivateUser: !onHost && !s.User.CanBeHostRoot() && !hasManyUsers,
	})
}

// InstallsPackages reports whether the sandbox's root may give files away and become other users, as a package manager does.
func (s *Setup) InstallsPackages() bool { return s.IsBox && s.Root != nil }

// UsesGate reports whether the policy lets anything pass between the sandbox's network and the host's.
func (s *Setup) UsesGate() bool { return len(s.Policy.AllowHosts)+len(s.Policy.Publish) > 0 }

// GateConfig returns the policy's network rules.
func (s *Setup) GateConfig() gate.Config {
	return gate.Config{Allow: s.Policy.AllowHosts, Publish: s.Policy.Publish, Changeable: s.IsBox, Events: s.NetworkEvents}
}

// IsSharedWritable reports whether writes to a path inside reach the host.
func (s *Setup) IsSharedWritable(path string) bool {
	share := s.View.Covering(path)
	return share != nil && share.Kind == view.Write
}

// Process returns the spec of a command with this environment.
func (s *Setup) Process(env []string) *specs.Process {
	return &specs.Process{
		Args: s.Args, Env: env, Cwd: s.View.Workdir,
		User:            specs.User{UID: s.User.UID, GID: s.User.GID, AdditionalGids: s.User.KnownGroups(), Umask: &umask},
		NoNewPrivileges: true, Rlimits: s.Limits.Rlimits(),
	}
}

// umask is read before any goroutine can create a file, since reading it means setting it.
var umask = func() uint32 {
	mask := unix.Umask(0)
	unix.Umask(mask)
	return uint32(mask)
}()
