// Package onhost is --isolation landlock. The command stays in the host's namespaces, and Landlock, seccomp and
// the broker confine it. Directories in the store, and links to the shares, stand in for mounts.
package onhost

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sandbox/why/lookups"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

type sandbox struct {
	*isolation.Setup
	// places stand in for the private and copy-on-write mounts: Source is the directory in the store.
	places       []view.Mount
	sharedMemory *os.File
	network      gate.OnHost
	brokers      broker.Group
	sessions     broker.Sessions
	// linksMutex is held while the links are checked, which a box's commands may do at once.
	linksMutex sync.Mutex
	links      []shareLink
}

// New returns the isolation for one attempt to start a sandbox.
func New(setup *isolation.Setup) isolation.Isolation { return &sandbox{Setup: setup} }

func (h *sandbox) Name() string { return policy.IsolationLandlock }

func (h *sandbox) Prepare() (err error) {
	switch {
	case landlock.KernelABI() == 0:
		return isolation.Unsupported(errors.New("this kernel has no Landlock (Linux 5.13, with landlock in its lsm= list)"))
	case h.Policy.Image != "":
		return isolation.NeedsNamespaces("--image")
	case h.Policy.Rootfs != "":
		return isolation.NeedsNamespaces("--rootfs")
	case h.optionThatNeedsMounts() != "":
		return isolation.NeedsNamespaces(h.optionThatNeedsMounts())
	case h.User.UID != h.User.CallerUID || h.User.GID != h.User.CallerGID:
		return isolation.NeedsNamespaces("--user")
	}
	if h.UsesGate() {
		if h.network, err = gate.WithoutNamespaces(h.GateConfig(), landlock.KernelABI()); err != nil {
			return isolation.Unsupported(err)
		}
	}
	if h.Store.CopiesCow = true; !h.IsBox {
		if err := h.Store.CreateTemporary(os.TempDir()); err != nil {
			return err
		}
	}
	h.StartLimits(true)
	return nil
}

// checkShares refuses the first share that cannot be enforced without mounts.
func (h *sandbox) checkShares() error {
	for _, m := range h.View.Mounts {
		option := map[view.Kind]string{view.Read: "--read ", view.Write: "--write ", view.Cow: "--cow "}[m.Kind]
		if m.ByDevice {
			option = "--device "
		}
		if (m.Kind == view.Read && !m.Protected || m.Kind == view.Write) && m.Dest != m.Source {
			return isolation.NeedsNamespaces(option + m.Source + ":" + m.Dest + ", a path at another place,")
		}
		// A Landlock rule cannot take away what one above it allows.
		if (m.Kind == view.Read && !m.Protected || m.Kind == view.Cow) && h.isInWritePath(m.Source) {
			return isolation.NeedsNamespaces(option + m.Source + ", inside a --write path,")
		}
	}
	return nil
}

func (h *sandbox) isInWritePath(path string) bool {
	return slices.ContainsFunc(h.View.Mounts, func(m view.Mount) bool { return m.Kind == view.Write && hostpath.Within(path, m.Source) })
}

func (h *sandbox) Weaknesses() (found []event.Event) {
	if h.User.CallerUID == 0 {
		found = append(found, event.RunsAsHostRoot{NoNamespaces: true})
	}
	for _, m := range h.View.Mounts {
		switch {
		case m.Kind == view.Cow:
			found = append(found, event.CowIsACopy{Source: m.Source, Copy: h.Locate(m.Dest)})
		case m.Protected && (h.isInWritePath(m.Source) || m.Kind == view.Hidden):
			found = append(found, event.OwnDirExposed{Dir: m.Source, Writable: h.isInWritePath(m.Source)})
		}
	}
	if h.View.Driver.IsNVIDIA && h.hasNetwork() && landlock.KernelABI() < landlock.ABIUnixSocket {
		found = append(found, event.SeqpacketSocketsOpen{})
	}
	return slices.Concat(found, landlockWeaknesses(), h.network.Degraded)
}

func (h *sandbox) Notices() []event.Event { return nil }

func (h *sandbox) Launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error) {
	if err := cmp.Or(h.AwaitView(), h.Limits.Await()); err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(h.checkShares(), h.CheckLowers()); err != nil {
		return nil, nil, err
	}
	spec, err := h.makePlaces()
	if err != nil {
		return nil, nil, err
	}
	files, controlling := streams.Files, -1
	if terminal := streams.Terminal; terminal != nil {
		peer, err := terminal.OpenOnHost()
		if err != nil {
			return nil, nil, err
		}
		for _, fd := range terminal.Replaces {
			files[fd], controlling = peer, fd
		}
	}
	process, err := engine.StartOnHost(files[:], controlling, engine.Cgroup{Dirs: h.Limits.CgroupDirs()}, h.ownsSession)
	return process, spec, err
}

// ownsSession is always true in a box: the broker does not see its supervisors, and its keeper inherits no children.
func (h *sandbox) ownsSession(session int) bool { return h.IsBox || h.sessions.Has(session) }

func (h *sandbox) CheckUserSwitch() error { return isolation.NeedsNamespaces("another user") }

func (h *sandbox) HasOwnTerminals() bool { return false }

func (h *sandbox) Filter(profile *seccomp.Filter, command isolation.Command) (*seccomp.Filter, func(int) error) {
	config := broker.Config{
		InitPid: command.TopPid, Network: h.network, Sessions: &h.sessions, Obstacles: command.Obstacles, Observer: command.Observer,
		HasRoom: func(path string, bytes int64) bool {
			return !hostpath.Within(path, h.Store.Dir) || command.AdmitAllocation(bytes)
		},
		SharedMemory: int(h.sharedMemory.Fd()), Writable: []string{h.sharedMemory.Name()},
	}
	for _, m := range slices.Concat(h.places, h.View.Mounts) {
		if m.Kind == view.Write {
			config.Writable = append(config.Writable, m.Source)
		} else if m.Kind >= view.Cwd {
			config.Readable = append(config.Readable, m.Source)
		}
	}
	rules := broker.Rules(landlock.KernelABI(), h.hasNetwork())
	if h.View.Driver.IsNVIDIA {
		rules = broker.WithCUDARules(rules, landlock.KernelABI(), h.hasNetwork())
	}
	if h.UsesGate() {
		rules = slices.Concat([]seccomp.Rule{broker.NetlinkRule()}, h.network.Rules, rules)
	}
	return profile.WithRules(rules), func(listener int) error { return h.brokers.Start(listener, config) }
}

func (h *sandbox) hasNetwork() bool { return h.Policy.Net == policy.NetHost || h.UsesGate() }

func (h *sandbox) AfterCommand(events event.Sink) {
	h.checkShareLinks(events)
	h.ReportUnsigned(h.Store.Dir, events)
}

func (h *sandbox) Layers() []store.Layer {
	layers := h.ListLayers(h.View.Home + "/.gitconfig")
	for i, layer := range layers {
		if layer.Host != "" { // nothing is mounted on a copy
			layers[i].Covered = h.ProtectedBeneath(layer.Inside)
		}
	}
	return layers
}

func (h *sandbox) StorePath() string { return h.Store.Dir }

// ScratchUsage is empty, since the private space is on the host's disk.
func (h *sandbox) ScratchUsage() limits.ScratchUsage { return limits.ScratchUsage{} }

func (h *sandbox) Gate() *gate.Gate { return nil }

func (h *sandbox) Lookups() *lookups.Listener { return nil }

func (h *sandbox) ForgetRefusals() {
	if h.UsesGate() {
		h.network.Forget()
	}
}

func (h *sandbox) Mover() *dirmove.Mover { return nil }

func (h *sandbox) AwaitFileWork() {}

// BeforeKill stops the broker, so that no process can start a new process group and escape the kill.
func (h *sandbox) BeforeKill() { h.brokers.Stop() }

func (h *sandbox) AfterExit() {}

func (h *sandbox) Release() error {
	_ = h.sharedMemory.Close() // it may never have been opened
	return h.Store.Release()
}
