// Package rootfs plans a container's root filesystem: its mounts, devices and masks, and the move into it.
//
// The root's content is untrusted. Every path in it is resolved once, by the kernel, with the root as
// "/", and each later step acts on the descriptor that came back.
package rootfs

import (
	"fmt"
	"path"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// stepsPerSend is how many steps are collected before they are sent, so that the executor works while Go plans.
const stepsPerSend = 100

// Options are the settings of a root filesystem that a spec has no field for.
type Options struct {
	// Scratch, if set, is used as the root instead of the spec's root path.
	Scratch *Scratch
	// SourcesHaveNoLinks refuses a symbolic link in a bind mount's source. It is for sources that had none when chosen.
	SourcesHaveNoLinks bool
	// NoPivot enters the root without pivot_root, which fails on an initramfs.
	NoPivot bool
	// ExactBindFlags makes a bind mount that names any flag drop its source's other flags.
	ExactBindFlags bool
	// Cgroups are the container's own directories, by controller; "" is the unified hierarchy.
	Cgroups map[string]string
}

// Host does what needs the runtime's privileges, which a process in a new user namespace has lost.
type Host interface {
	// OpenSource returns an O_PATH descriptor for a path in the container's mount namespace, or -1
	// to leave the opening to the container's process.
	OpenSource(path string) int
	// IdmappedTree returns a detached, id-mapped copy of a bind mount's source.
	IdmappedTree(mount specs.Mount, recursive, mapSubmounts bool) (int, error)
	// Idmap gives a detached tree a bind mount's id mapping.
	Idmap(tree int, mount specs.Mount, mapSubmounts bool) error
}

// Builder adds the steps for one root filesystem to a plan.
type Builder struct {
	Spec    *specs.Spec
	Options Options
	Host    Host
	// InUserNamespace is set if the process cannot make device nodes.
	InUserNamespace bool
	// OwnMountNamespace is set if the mount table is not the host's.
	OwnMountNamespace bool

	plan *nsexec.Plan
	root nsexec.Slot
	// scratch is the top of the scratch filesystem.
	scratch     nsexec.Slot
	scratchDirs int
	// store is the top of the scratch's store, which is at storePath until the pivot.
	store     nsexec.Slot
	storePath string
	// poolPath is where the shared layers are until then.
	poolPath string
	// readOnlyLater are mounts that stay writable until everything beneath them is in place.
	readOnlyLater []string
	// mountIDs holds the id of the mount at each destination, for [Builder.verifyMount].
	mountIDs map[string]nsexec.Slot
}

// Root returns the slot that holds the root's descriptor, once [Builder.Mount] has run.
func (b *Builder) Root() nsexec.Slot { return b.root }

// Mount plans the root's mounts and devices. It may send the plan on the way.
func (b *Builder) Mount(p *nsexec.Plan) error {
	b.plan = p
	p.Call(unix.SYS_UMASK, 0)
	b.isolateMounts()
	if b.Options.Scratch == nil {
		b.bindRoot()
	} else if err := b.makeScratchRoot(); err != nil {
		return err
	}
	ownDev := true
	for _, spec := range b.Spec.Mounts {
		m := parseMount(spec)
		ownDev = ownDev && (m.Destination != "/dev" || !m.has(unix.MS_BIND))
		b.verifyEnclosingMount(m.Destination)
		if err := b.mount(m); err != nil {
			return err
		}
		if p.Steps() > stepsPerSend {
			if err := p.Send(); err != nil {
				return err
			}
		}
	}
	b.verifyMounts()
	if ownDev {
		b.populateDev()
	}
	if b.Options.Scratch != nil {
		b.populateScratch()
	}
	return nil
}

// Enter plans the masks, the read-only paths, and the move into the root.
func (b *Builder) Enter() {
	p := b.plan
	if b.Spec.Process != nil {
		p.Doing("create the working directory", b.Spec.Process.Cwd)
		// If it cannot be made, the later chdir gives a clearer error.
		create := p.OpenIn(b.root, b.Spec.Process.Cwd, nsexec.CreateDirectory, 0)
		create.Branch(func() { p.Close(create.Result()) }, nil, unix.EROFS, unix.EACCES, unix.ENOTDIR, unix.ELOOP)
	}
	for _, path := range b.Spec.Linux.ReadonlyPaths {
		b.bindReadOnly(path)
	}
	b.mask(b.Spec.Linux.MaskedPaths)
	for _, path := range b.readOnlyLater {
		p.Doing("make", path, "read-only")
		mounted := b.openExisting(path).Result()
		b.makeReadOnly(mounted)
		p.Close(mounted)
	}
	if b.Spec.Root.Readonly {
		p.Doing("make the root filesystem read-only")
		b.makeReadOnly(b.root)
	}
	b.switchRoot()
}

func (b *Builder) mount(m mount) error {
	b.plan.Doing("mount", m.Source, "on", m.Destination)
	switch {
	case m.has(unix.MS_BIND) && m.has(unix.MS_REMOUNT):
		target := b.openExisting(m.Destination).Result()
		b.setFlags(target, m)
		b.plan.Close(target)
	case m.has(unix.MS_BIND):
		m.exact = b.Options.ExactBindFlags && (m.flags.set|m.flags.clear)&^(unix.MS_BIND|unix.MS_REC) != 0
		return b.bind(m)
	case m.Type == ScratchType && b.Options.Scratch != nil:
		return b.mountScratch(m)
	case m.Type == LinkType && b.Options.Scratch != nil:
		b.mountLink(m)
	case m.Type == "cgroup" || m.Type == "cgroup2":
		return b.mountCgroups(m)
	default:
		return b.mountFilesystem(m)
	}
	return nil
}

// openTarget opens a mount's destination, creating it if need be.
func (b *Builder) openTarget(m mount, create nsexec.Create, into nsexec.Slot) {
	p := b.plan
	if scratch := b.Options.Scratch; scratch != nil && scratch.Covers[m.Destination] {
		create = nsexec.CreateNothing
	}
	if m.Type == "proc" || m.Type == "sysfs" {
		// Masks and read-only paths refer to these by their usual paths, and would miss them elsewhere.
		p.Doing("mount", m.Type, "on", m.Destination, "(it must be mounted on ordinary directory)")
		p.OpenIn(b.root, m.Destination, create, unix.O_NOFOLLOW|unix.O_DIRECTORY).Into(into)
	} else {
		p.OpenIn(b.root, m.Destination, create, 0).Into(into)
	}
	if !within(m.Destination, "/proc") { // Validate has checked those by name
		p.If(p.FilesystemType(into), -1, unix.PROC_SUPER_MAGIC, func() {
			p.Doing("mount", m.Source, "on", m.Destination, "(a link leads it inside /proc)")
			p.Check(into, 0, 1, unix.EPERM)
		}, nil)
	}
	p.Doing("mount", m.Source, "on", m.Destination)
}

// openExisting opens a path inside the root.
func (b *Builder) openExisting(inside string) nsexec.Step {
	return b.plan.OpenIn(b.root, inside, nsexec.CreateNothing, 0)
}

// attachWith sets attributes on every mount of a detached tree, puts it on top of target, and closes it.
func (b *Builder) attachWith(tree, target nsexec.Slot, attributes uint64) {
	b.setAttr(tree, unix.MountAttr{Attr_set: attributes}, unix.AT_RECURSIVE)
	b.attach(tree, target)
	b.plan.Close(tree)
}

// attach puts a detached tree on top of target.
func (b *Builder) attach(tree, target nsexec.Slot) {
	b.plan.Call(unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// cloneTree makes a detached copy of the mount at dir and path, which may be "".
func (b *Builder) cloneTree(dir any, path string, recursive bool) nsexec.Step {
	flags := unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_EMPTY_PATH
	if recursive {
		flags |= unix.AT_RECURSIVE
	}
	return b.plan.Call(unix.SYS_OPEN_TREE, dir, path, flags)
}

func (b *Builder) setAttr(mounted nsexec.Slot, attr unix.MountAttr, flags int) {
	if attr != (unix.MountAttr{}) {
		b.changeAttr(mounted, attr, flags)
	}
}

func (b *Builder) changeAttr(mounted nsexec.Slot, attr unix.MountAttr, flags int) nsexec.Step {
	return b.plan.Call(unix.SYS_MOUNT_SETATTR, mounted, "", unix.AT_EMPTY_PATH|flags, nsexec.Value(b.plan, attr), unix.MOUNT_ATTR_SIZE_VER0)
}

func (b *Builder) makeReadOnly(mounted nsexec.Slot) {
	b.setAttr(mounted, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, 0)
}

// setFlags applies a mount's options to a mount that exists. Unless m.exact is set, other flags stay as they are.
func (b *Builder) setFlags(mounted nsexec.Slot, m mount) {
	if m.exact {
		b.clearUnnamedFlags(mounted, m.flags.set)
	}
	b.applyFlags(mounted, m.Destination, m.flags, 0)
	b.applyFlags(mounted, m.Destination, m.recursive, unix.AT_RECURSIVE)
	for _, propagation := range m.propagation {
		b.setPropagation(mounted, propagation)
	}
}

// applyFlags changes nosymfollow in a step of its own, because mount_setattr knows it only from Linux 5.14.
func (b *Builder) applyFlags(mounted nsexec.Slot, destination string, flags flagSet, recursion int) {
	const noSymfollow = unix.MOUNT_ATTR_NOSYMFOLLOW
	p, attr := b.plan, flags.attr()
	b.setAttr(mounted, unix.MountAttr{Attr_set: attr.Attr_set &^ noSymfollow, Attr_clr: attr.Attr_clr &^ noSymfollow}, recursion)
	switch {
	case attr.Attr_clr&noSymfollow != 0:
		b.changeAttr(mounted, unix.MountAttr{Attr_clr: noSymfollow}, recursion).Tolerate(unix.EINVAL)
	case attr.Attr_set&noSymfollow != 0:
		b.changeAttr(mounted, unix.MountAttr{Attr_set: noSymfollow}, recursion).Branch(nil, func() {
			p.Doing("set nosymfollow on", destination, "(it needs Linux 5.14)")
			p.Check(mounted, 0, 1, unix.EINVAL)
		}, unix.EINVAL)
	}
}

func (b *Builder) setPropagation(mounted nsexec.Slot, propagation uintptr) {
	flags := 0
	if propagation&unix.MS_REC != 0 {
		flags = unix.AT_RECURSIVE
	}
	b.setAttr(mounted, unix.MountAttr{Propagation: uint64(propagation &^ unix.MS_REC)}, flags)
}

// openParent opens the directory of a path inside the root, creating it if need be.
func (b *Builder) openParent(inside string) (dir nsexec.Slot, name string) {
	parent, name := path.Split(cleanInside(inside))
	return b.plan.OpenIn(b.root, parent, nsexec.CreateDirectory, 0).Result(), name
}

func cleanInside(inside string) string { return path.Clean("/" + inside) }

func within(inner, outer string) bool { return inner == outer || fstree.IsBeneath(inner, outer) }

func mountError(m mount, format string, args ...any) error {
	return fmt.Errorf("mount %s: %w", m.Destination, fmt.Errorf(format, args...))
}
