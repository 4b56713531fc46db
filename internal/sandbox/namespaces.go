package sandbox

import (
	"cmp"
	"errors"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// inNamespaces is --isolation namespaces.
type inNamespaces struct {
	*sandbox
	// scratchFile is a descriptor of the private filesystem, once there is one.
	scratchFile *int
	mover       dirmove.Mover
}

func (s *inNamespaces) name() string { return policy.IsolationNamespaces }

func (s *inNamespaces) prepare() (err error) {
	if dir := s.storeForOverlays(); dir != "" {
		if err := s.store.createIn(dir); err != nil {
			return err
		}
	}
	if s.usesGate() || s.store.lasting && s.policy.Net == policy.NetNone {
		err = s.openGate()
	}
	return err
}

func (s *inNamespaces) launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error) {
	c := engine.Container{Spec: namespacesFor(s.user, s.policy.Net), Files: streams.Files[:]}
	if cgroups.IsUnified() { // there the process is born in its cgroup; in v1 it joins later
		if err := s.limits.await(); err != nil {
			return nil, nil, err
		}
		c.Cgroup.Dirs = s.limits.group.Dirs
	}
	var policyErr error
	process, err := engine.CreateEarly(c, func() (engine.Container, error) {
		if policyErr = cmp.Or(s.awaitView(), s.limits.await(), s.checkLowers()); policyErr == nil && s.store.copies {
			policyErr = s.copyShares()
		}
		if policyErr != nil {
			return c, policyErr
		}
		s.removeShareLinks()
		s.host.covers = s.view.Covers(s.policy)
		c.Rootfs.SourcesHaveNoLinks, c.Rootfs.Scratch = true, s.scratch()
		s.host.heldDirs = s.dirsHeldByMounts(c.Rootfs.Scratch)
		c.Spec.Process, c.Spec.Mounts, c.Cgroup.Dirs = s.process(s.gitAcrossOverlays(c.Rootfs.Scratch)...), s.mounts(c.Spec.Mounts, c.Rootfs.Scratch), s.limits.group.Dirs
		c.Spec.Root.Readonly, c.Spec.Linux.MaskedPaths = s.root == nil, append(c.Spec.Linux.MaskedPaths, s.view.Masked...)
		c.Rootfs.Scratch.Opened = func(fd int) error {
			s.scratchFile = &fd
			return nil
		}
		return c, nil
	})
	if policyErr != nil {
		return nil, nil, policyErr
	} else if err != nil {
		return nil, nil, setUpError{err}
	}
	if terminal := streams.Terminal; terminal != nil {
		process.OpenTerminal(engine.Terminal{Replaces: terminal.Replaces, Owner: s.user.uid, Opened: terminal.Open})
	}
	if s.gate != nil {
		s.gate.AddSetupSteps(process.Plan())
	}
	process.EnterRoot()
	s.findOverlays(process.Plan(), &s.mover)
	s.host.planHandover(process.Plan(), s.store.lasting && len(s.policy.Read)+len(s.policy.Write) > 0)
	return process, c.Spec.Process, nil
}

// probeNamespaces sets up a sandbox that shares nothing, and returns why that fails. Being granted a
// user namespace proves little: it may come without capabilities, or with no way to mount /proc.
func probeNamespaces(user identity, net string) error {
	process, err := engine.Create(engine.Container{
		Spec: namespacesFor(user, net), Files: []int{0, 1, 2}, Rootfs: rootfs.Options{Scratch: &rootfs.Scratch{Size: 1 << 20}},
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

func (s *inNamespaces) weaknesses() (found []string) {
	if s.user.staysRootBecause != "" && s.installsPackages() {
		found = append(found, "the box's users are the host's, so its root can read every user's files in shared paths, and change them in writable ones: "+
			s.user.staysRootBecause)
	} else if s.user.staysRootBecause != "" {
		found = append(found, "the command runs as the host's root without capabilities, and can read root-only files in shared paths: "+
			s.user.staysRootBecause)
	}
	switch abi := landlock.KernelABI(); {
	case abi == 0:
		found = append(found, "this kernel has no Landlock, so mounts alone protect the files")
	case abi < landlock.ABIScopes && s.policy.Net == policy.NetHost:
		found = append(found, "--net host leaves the host's abstract Unix sockets open: Landlock closes them from Linux 6.12")
	}
	return found
}

// rulesets says again, to Landlock, what the mounts say. It also covers what they cannot: files
// reached through inherited descriptors, device nodes, and the host's sockets.
func (s *inNamespaces) rulesets() []*landlock.Ruleset {
	abi := landlock.KernelABI()
	if abi == 0 {
		return nil
	}
	rules := []landlock.PathRule{{Path: "/", Access: landlock.Read}}
	for _, device := range append([]string{"/dev/pts"}, landlock.PlainDevices...) {
		rules = append(rules, landlock.PathRule{Path: device, Access: landlock.WriteExisting})
	}
	if s.root != nil {
		rules = append(rules, landlock.PathRule{Path: "/", Access: landlock.Write &^ landlock.Connect})
	}
	if s.mayWriteProc() {
		rules = append(rules, landlock.PathRule{Path: "/proc", Access: landlock.WriteExisting})
	}
	for _, m := range s.view.Mounts {
		switch {
		case m.Kind == view.Private, m.Kind == view.Cow:
			// A rule reaches the mounts beneath it, as HOME's does the working directory. The
			// command's own sockets need no right.
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Write &^ landlock.Connect})
		case m.Kind == view.Write:
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Write})
		case m.Kind == view.Read && m.Mode&unix.S_IFMT == unix.S_IFSOCK:
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Connect})
		}
	}
	return []*landlock.Ruleset{{HandledFS: landlock.AllAccess(abi), Scopes: landlock.AllScopes(abi), Paths: rules}}
}

func (s *inNamespaces) filter(profile *seccomp.Filter, _ int) (*seccomp.Filter, func(int) error) {
	return s.mover.Filter(profile)
}

func (s *inNamespaces) storePath() string {
	if s.store.dir == "" && s.scratchFile != nil {
		return procfd.Path(*s.scratchFile)
	}
	return s.store.dir
}

func (s *inNamespaces) usage() scratchUsage {
	var stat unix.Statfs_t
	if s.scratchFile == nil || unix.Fstatfs(*s.scratchFile, &stat) != nil {
		return scratchUsage{}
	}
	return scratchUsage{memory: int64(stat.Blocks-stat.Bfree) * stat.Bsize, full: stat.Bfree == 0 || stat.Ffree == 0}
}

func (s *inNamespaces) ending() {}

func (s *inNamespaces) ended() {
	s.mover.Stop()
	s.host.stop()
}

func (s *inNamespaces) release() error {
	s.ended()
	if s.scratchFile != nil {
		unix.Close(*s.scratchFile)
	}
	return s.store.release()
}
