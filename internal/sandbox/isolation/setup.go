package isolation

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/network/intercept"
	"github.com/lockrun/lockrun/internal/network/secret"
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

	// Secrets has the values of --secret.
	Secrets secret.Set
	// TrustFiles make clients trust the gate's authority. They are made on first use, for each gate.
	TrustFiles []rootfs.File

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

// UsesGate reports whether the policy has an option for what passes between the sandbox's network and the host's.
func (s *Setup) UsesGate() bool {
	p := &s.Policy
	return p.AllowsHosts() || len(p.Publish)+len(p.DenyHosts) > 0 || p.NetLog != ""
}

// GateConfig returns the policy's network rules.
func (s *Setup) GateConfig() gate.Config {
	p := &s.Policy
	config := gate.Config{Allow: p.AllowHosts, Deny: p.DenyHosts, Publish: p.Publish, Changeable: s.IsBox, Events: s.NetworkEvents}
	if s.TrustFiles = nil; p.ReadsHTTP() {
		config.HTTP = intercept.Config{Bindings: p.Secrets, Rules: p.AllowHTTP, Secrets: s.secrets, CallersAuthorities: s.callersAuthorities()}
	}
	if p.NetLog != "" {
		config.OpenLog = func() (*os.File, error) { return s.View.OpenNetLog() }
	}
	return config
}

// ReadSecrets sets Secrets from an environment. A variable that is not in placeholders gets a new one.
func (s *Setup) ReadSecrets(environ []string, placeholders map[string]string) (err error) {
	s.Secrets, err = secret.Read(secret.Names(s.Policy.Secrets), environ, placeholders)
	if len(s.Secrets) == 0 || placeholders != nil { // a box's creator has been warned
		return err
	}
	for _, variable := range s.Secrets.Mask(ResolveVariables(s.Policy.Env, s.CallerEnv)) {
		name, value, _ := strings.Cut(variable, "=")
		for _, short := range s.Secrets {
			if short.IsShort() && name != short.Name && strings.Contains(value, short.Value) {
				s.Events.Emit(event.SecretInVariable{Name: short.Name, Variable: name})
			}
		}
	}
	return nil
}

// secrets returns a box's, which are read before it starts, or else reads the caller's.
func (s *Setup) secrets() (_ secret.Set, err error) {
	if s.Secrets == nil {
		err = s.ReadSecrets(s.CallerEnv, nil)
	}
	return s.Secrets, err
}

// callersAuthorities returns the paths in variables such as SSL_CERT_FILE.
func (s *Setup) callersAuthorities() (paths []string) {
	for _, variable := range s.CallerEnv {
		if name, value, _ := strings.Cut(variable, "="); view.IsCAVariable(name) {
			paths = append(paths, filepath.SplitList(value)...)
		}
	}
	return paths
}

// IsSharedWritable reports whether writes to a path inside reach the host.
func (s *Setup) IsSharedWritable(path string) bool {
	share := s.View.Covering(path)
	return share != nil && (share.Kind == view.Write || share.IsKept())
}

// Process returns the spec of a command with this environment.
func (s *Setup) Process(env []string) *specs.Process {
	return &specs.Process{
		Args: s.Args, Env: env, Cwd: s.View.Workdir,
		User:            specs.User{UID: s.User.UID, GID: s.User.GID, AdditionalGids: s.User.KnownGroups(), Umask: &umask},
		NoNewPrivileges: true, Rlimits: s.Limits.Rlimits(),
	}
}

// GroupsOf returns a user's supplementary groups. The caller's cannot be mapped, so where one of them
// opens a device, the command keeps them all, in place of the user's own.
func (s *Setup) GroupsOf(user identity.User) []uint32 {
	if user.CallerUID != 0 && s.View.Driver.NeedsGroups {
		return []uint32{engine.KeepGroups}
	}
	return user.KnownGroups()
}

// umask is read before any goroutine can create a file, since reading it means setting it.
var umask = func() uint32 {
	mask := unix.Umask(0)
	unix.Umask(mask)
	return uint32(mask)
}()
