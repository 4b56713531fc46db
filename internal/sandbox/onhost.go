package sandbox

import (
	"cmp"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// onHost is --isolation landlock: the command stays in the host's namespaces, and Landlock, seccomp
// and the broker confine it.
type onHost struct {
	*sandbox
	// places stand in for the private and copy-on-write mounts: Source is the directory in the store.
	places       []view.Mount
	sharedMemory *os.File
	network      gate.OnHost
	brokers      *broker.Group
	sessions     *broker.Sessions
	links        *shareLinks
	// obstacles belong to one command, so each command of a box has its own copy of this struct.
	obstacles *broker.Obstacles
}

// hostAccountFiles stand in for those that a sandbox with mounts is given.
var hostAccountFiles = []string{"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts"}

func (h *onHost) name() string { return policy.IsolationLandlock }

// refusal says what cannot be done in this mode.
type refusal string

func (r refusal) Error() string { return string(r) }

func needsNamespaces(option string) error { return refusal(option + " needs namespaces") }

func (h *onHost) prepare() (err error) {
	h.brokers, h.sessions = &broker.Group{}, &broker.Sessions{}
	switch {
	case landlock.KernelABI() == 0:
		return refusal("this kernel has no Landlock (Linux 5.13, with landlock in its lsm= list)")
	case h.policy.Image != "":
		return needsNamespaces("--image")
	case h.policy.Rootfs != "":
		return needsNamespaces("--rootfs")
	case len(h.policy.Hide) > 0:
		return needsNamespaces("--hide")
	case h.user.uid != h.user.callerUID || h.user.gid != h.user.callerGID:
		return needsNamespaces("--user")
	}
	if h.usesGate() {
		if h.network, err = gate.WithoutNamespaces(h.gateConfig(), landlock.KernelABI()); err != nil {
			return refusal(err.Error())
		}
	}
	h.store.copies, h.obstacles = true, &broker.Obstacles{}
	if h.store.lasting {
		return nil
	}
	return h.store.createIn(os.TempDir())
}

// refuseShares names the first one that cannot be held without mounts.
func (h *onHost) refuseShares() error {
	for _, m := range h.view.Mounts {
		option := map[view.Kind]string{view.Read: "--read ", view.Write: "--write ", view.Cow: "--cow "}[m.Kind]
		if (m.Kind == view.Read && !m.Protected || m.Kind == view.Write) && m.Dest != m.Source {
			return needsNamespaces(option + m.Source + ":" + m.Dest + ", a path at another place,")
		}
		// Landlock's rules only add up.
		if (m.Kind == view.Read && !m.Protected || m.Kind == view.Cow) && h.writable(m.Source) {
			return needsNamespaces(option + m.Source + ", inside a --write path,")
		}
	}
	return nil
}

func (h *onHost) writable(path string) bool {
	return slices.ContainsFunc(h.view.Mounts, func(m view.Mount) bool { return m.Kind == view.Write && view.Within(path, m.Source) })
}

func (h *onHost) weaknesses() (found []string) {
	if h.user.callerUID == 0 {
		found = append(found, "without namespaces the command stays root, with no capabilities, and can read root-only files in shared paths")
	}
	for _, m := range h.view.Mounts {
		switch {
		case m.Kind == view.Cow:
			found = append(found, "without overlayfs the command works on a copy of "+m.Source+", at "+h.locate(m.Dest)+", which the host's later edits do not reach; the original's own path stays read-only")
		case m.Protected && h.writable(m.Source):
			found = append(found, "the command can write to lockrun's own "+m.Source+"; set LOCKRUN_HOME to a place outside the --write paths")
		case m.Protected && m.Kind == view.Hidden:
			found = append(found, "the command can read lockrun's own "+m.Source+"; set LOCKRUN_HOME to a place outside the shared paths")
		}
	}
	return append(found, h.network.Weaknesses...)
}

func (h *onHost) launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error) {
	if err := cmp.Or(h.awaitView(), h.limits.await()); err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(h.refuseShares(), h.checkLowers()); err != nil {
		return nil, nil, err
	}
	spec, err := h.furnish()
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
	process, err := engine.StartOnHost(files[:], controlling, engine.Cgroup{Dirs: h.limits.group.Dirs}, h.ownsSession)
	return process, spec, err
}

// ownsSession is always true in a box: the broker does not see its supervisors, and its keeper inherits no children.
func (h *onHost) ownsSession(session int) bool { return h.store.lasting || h.sessions.Has(session) }

func (h *onHost) rulesets() []*landlock.Ruleset {
	abi := landlock.KernelABI()
	rules := []landlock.PathRule{{Path: "/proc", Access: landlock.Read}}
	for _, dir := range h.limits.group.Dirs { // runtimes size themselves by the limits there
		rules = append(rules, landlock.PathRule{Path: dir, Access: landlock.Read, Optional: true})
	}
	for _, place := range h.places {
		rules = append(rules, landlock.PathRule{Path: place.Source, Access: landlock.Write, NoLinks: true})
	}
	for _, device := range append([]string{"/dev/ptmx"}, landlock.PlainDevices...) {
		rules = append(rules, landlock.PathRule{Path: device, Access: landlock.Read | landlock.WriteExisting, Optional: true})
	}
	for _, path := range hostAccountFiles {
		rules = append(rules, landlock.PathRule{Path: path, Access: landlock.Read, Optional: true})
	}
	for _, m := range h.view.Mounts {
		rule := landlock.PathRule{Path: m.Source, Access: landlock.Read, Optional: m.Kind < view.Cwd, NoLinks: true}
		switch {
		case m.Kind == view.Private || m.Kind == view.Hidden:
			continue
		case m.Kind == view.Write:
			rule.Access = landlock.Write
		case m.Kind == view.Read && m.Mode&unix.S_IFMT == unix.S_IFSOCK:
			rule.Access |= landlock.Connect
		}
		rules = append(rules, rule)
	}
	rules = append(rules, h.listingRules()...)
	return []*landlock.Ruleset{{
		HandledFS: landlock.AllAccess(abi), HandledNet: h.network.HandledNet, Scopes: landlock.AllScopes(abi), Paths: rules, Ports: h.network.Ports,
	}}
}

func (h *onHost) filter(profile *seccomp.Filter, initPid int) (*seccomp.Filter, func(int) error) {
	config := broker.Config{
		InitPid: initPid, Network: h.network, Sessions: h.sessions, Obstacles: h.obstacles, HasRoom: h.hasRoomFor(initPid),
		SharedMemory: int(h.sharedMemory.Fd()), Writable: []string{h.sharedMemory.Name()},
	}
	for _, m := range slices.Concat(h.places, h.view.Mounts) {
		if m.Kind == view.Write {
			config.Writable = append(config.Writable, m.Source)
		} else if m.Kind >= view.Cwd {
			config.Readable = append(config.Readable, m.Source)
		}
	}
	rules := broker.Rules(landlock.KernelABI(), h.policy.Net == policy.NetHost || h.usesGate())
	if h.usesGate() {
		rules = slices.Concat([]seccomp.Rule{broker.NetlinkRule()}, h.network.Rules, rules)
	}
	return profile.Beneath(rules), func(listener int) error { return h.brokers.Start(listener, config) }
}

// usage is empty: the private space is on the host's disk.
func (h *onHost) usage() scratchUsage { return scratchUsage{} }

func (h *onHost) storePath() string { return h.store.dir }

func (h *onHost) ending() { h.brokers.Stop() }

func (h *onHost) ended() {}

func (h *onHost) release() error {
	_ = h.sharedMemory.Close() // it may never have been opened
	return h.store.release()
}
