package sandbox

import (
	"cmp"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/broker"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/privatedir"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/stdio"
	"github.com/lockrun/lockrun/internal/view"
)

// onHost is --isolation landlock: the command stays in the host's namespaces, and Landlock, seccomp
// and the broker confine it.
type onHost struct {
	*sandbox
	private *privatedir.Dir
	broker  *broker.Broker
}

// hostAccountFiles stand in for those that a sandbox with mounts is given.
var hostAccountFiles = []string{"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts"}

func (h *onHost) name() string { return policy.IsolationLandlock }

// refusal says what cannot be done in this mode.
type refusal string

func (r refusal) Error() string { return string(r) }

// refuse names the first option that cannot be held without namespaces.
func (h *onHost) refuse() error {
	needs := func(option string) error { return refusal(option + " needs namespaces") }
	switch {
	case landlock.KernelABI() == 0:
		return refusal("this kernel has no Landlock (Linux 5.13, with landlock in its lsm= list)")
	case h.policy.Rootfs != "":
		return needs("--rootfs")
	case len(h.policy.Hide) > 0:
		return needs("--hide")
	case h.user.uid != h.user.callerUID || h.user.gid != h.user.callerGID:
		return needs("--user")
	}
	for _, m := range h.view.Mounts {
		option := map[view.Kind]string{view.Read: "--read ", view.Write: "--write "}[m.Kind]
		if option != "" && m.Dest != m.Source {
			return needs(option + m.Source + ":" + m.Dest + ", a path at another place,")
		}
		// Landlock's rules only add up.
		if m.Kind == view.Read && !m.Protected && h.writable(m.Source) {
			return needs(option + m.Source + ", inside a --write path,")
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
		if m.Protected && h.writable(m.Source) {
			found = append(found, "the command can write to lockrun's own "+m.Source+"; set LOCKRUN_HOME to a place outside the --write paths")
		}
	}
	return found
}

func (h *onHost) launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error) {
	if err := cmp.Or(h.awaitView(), h.limits.await()); err != nil {
		return nil, nil, err
	}
	if err := h.refuse(); err != nil {
		return nil, nil, err
	}
	var err error
	if h.private, err = privatedir.Create(); err != nil {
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
	process, err := engine.StartOnHost(files[:], controlling, engine.Cgroup{Dirs: h.limits.group.Dirs})
	return process, spec, err
}

// furnish fills the private HOME, and returns the command's process.
func (h *onHost) furnish() (*specs.Process, error) {
	home := h.private.Home()
	for _, m := range h.view.Mounts {
		// Toolchains look for themselves under HOME.
		if m.Kind == view.Toolchain && view.Within(m.Dest, h.view.Home) {
			if err := h.private.Link(m.Source, m.Dest[len(h.view.Home):]); err != nil {
				return nil, err
			}
		}
	}
	if identity := view.GitIdentity(os.Getenv); identity != "" {
		if err := os.WriteFile(home+"/.gitconfig", []byte(identity), 0o600); err != nil {
			return nil, err
		}
	}
	// Git gives up on a system config that exists but cannot be read.
	process := h.process("HOME="+home, "TMPDIR="+h.private.Temp(), "GIT_CONFIG_NOSYSTEM=1")
	// Where a sandbox with mounts would start in its private space, this one starts in its own.
	if cover := h.view.Covering(process.Cwd); h.policy.Workdir != "" && cover != nil && cover.Kind == view.Private {
		base := h.private.Temp()
		if cover.Dest == h.view.Home {
			base = home
		}
		process.Cwd = base + process.Cwd[len(cover.Dest):]
		return process, os.MkdirAll(process.Cwd, 0o700)
	}
	return process, nil
}

func (h *onHost) rulesets() []*landlock.Ruleset {
	abi := landlock.KernelABI()
	rules := []landlock.PathRule{
		{Path: "/proc", Access: landlock.Read},
		{Path: h.private.Home(), Access: landlock.Write},
		{Path: h.private.Temp(), Access: landlock.Write},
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
	return []*landlock.Ruleset{{HandledFS: landlock.AllAccess(abi), Scopes: landlock.AllScopes(abi), Paths: rules}}
}

func (h *onHost) filter(profile *seccomp.Filter, init *engine.Init) (*seccomp.Filter, func(int) error) {
	config := broker.Config{
		InitPid: init.Pid(), SharedMemory: h.private.SharedMemory(),
		Writable: []string{h.private.Home(), h.private.Temp(), h.private.SharedMemoryPath()},
	}
	for _, m := range h.view.Mounts {
		if m.Kind == view.Write {
			config.Writable = append(config.Writable, m.Source)
		}
	}
	rules := broker.Rules(landlock.KernelABI(), h.policy.Net == policy.NetHost)
	return profile.Beneath(rules), func(listener int) (err error) {
		h.broker, err = broker.Start(listener, config)
		return err
	}
}

// usage counts no memory: the private directory is on whatever holds the caller's TMPDIR.
func (h *onHost) usage() scratchUsage {
	return scratchUsage{full: h.private.Size() > h.policy.Disk}
}

func (h *onHost) ending() { h.broker.Stop() }

func (h *onHost) release() error { return h.private.Remove() }
