package rootfs

import (
	"os"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// ScratchType is the type of a mount that the [Scratch] provides. Unless its destination is in Overlays or
// Stored, it is a new directory in the scratch tmpfs, and its source is the mode in octal.
const ScratchType = "scratch"

// LinkType is the type of a mount that puts a symbolic link on a file. Its source is the link's path in the root.
const LinkType = "link"

// scratchStage is where the scratch filesystem sits until the pivot: Linux before 6.15 cannot bind
// from a detached mount. It exists on every host, and no sandbox mounts from beneath /proc.
const scratchStage = "/proc/fs"

// Scratch is one tmpfs that holds an empty root and every scratch mount, so that they share one size limit.
type Scratch struct {
	Size  int64
	Links []Link
	// FixedLinks are the paths of those Links that must not be removed or replaced.
	FixedLinks []string
	Files      []File
	// UID and GID own the new directories.
	UID, GID uint32
	// Dirs are made in the root before anything is mounted on it.
	Dirs []Dir
	// Opened, if set, is given a descriptor of the filesystem.
	Opened func(fd int) error

	// Store, a bind mount's source and id mapping, holds the upper layers and the stored directories.
	// If it is nil, they are in the tmpfs.
	Store *specs.Mount
	// Pool, which is given like Store, holds the overlays' shared layers. It is nil if they have none.
	Pool *specs.Mount
	// Instance is set if the store will be used again, as in a box.
	Instance bool
	// HasKeptDirs is set if mounts are made in a directory that an earlier sandbox has written, other than the store.
	HasKeptDirs bool
	// Overlays and Stored are keyed by their destinations. An overlay at / takes the empty root's place.
	Overlays map[string]Overlay
	Stored   map[string]Dir
	// Placeholders are keyed by the destination of an overlay or a read-only bind mount. That bind mount becomes an overlay.
	Placeholders map[string][]Placeholder
	// OverlayMounted is given the cache of each such bind mount, and of each overlay that is Refreshed.
	OverlayMounted func(OverlayCache)
	// Covers are the destinations that are the host's own paths, and so must never be created.
	Covers map[string]bool
}

// Link is a symbolic link to make in the root.
type Link = hostpath.Link

// File is a small file to make in the root.
type File struct {
	Path, Content string
	Executable    bool
	// InScratchMount is set if its directory is in a scratch mount. It then needs no mount of its own on an overlay root.
	InScratchMount bool
	// Replaces are paths without links. The file is mounted on each of them that exists and is no directory.
	Replaces []string
	// Adds are paths that the root lacks. The file is mounted on each of them that can be made.
	Adds   []string
	Insert Excerpt
}

// Excerpt is a part of a host's file, which goes into a [File] before the byte At of its Content. The kernel copies it,
// because carrying a large file in the plan would cost milliseconds.
type Excerpt struct {
	Path             string
	Offset, Size, At int
}

func (b *Builder) makeScratchRoot() (err error) {
	p, scratch := b.plan, b.Options.Scratch
	p.Doing("mount the scratch filesystem")
	// Inodes are not counted in the size, so they get a limit of their own. The extra pages are for Files.
	const bytesPerInode, spareInodes = 4096, 1 << 14
	size, pageSize := scratch.Size, os.Getpagesize()
	for _, file := range scratch.Files {
		size += int64(((len(file.Content)+file.Insert.Size)/pageSize + 1) * pageSize)
	}
	p.Call(unix.SYS_MOUNT, "scratch", scratchStage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV,
		"size="+strconv.FormatInt(size, 10)+",nr_inodes="+strconv.FormatInt(size/bytesPerInode+spareInodes, 10))
	b.scratch = p.Open(scratchStage, unix.O_PATH).Keep()
	if scratch.Opened != nil {
		p.FetchFile(b.scratch, scratch.Opened)
	}
	b.store, b.storePath = b.scratch, scratchStage
	if scratch.Store != nil {
		p.Doing("mount", scratch.Store.Source)
		if b.storePath, err = b.stage(*scratch.Store); err != nil {
			return err
		}
		b.store = p.Open(b.storePath, unix.O_PATH).Keep()
	}
	if scratch.Pool != nil {
		p.Doing("mount", scratch.Pool.Source)
		if b.poolPath, err = b.stage(*scratch.Pool); err != nil {
			return err
		}
	}
	if overlay, layered := scratch.Overlays["/"]; layered {
		if b.root, err = b.mountOverlay(overlay, scratch.Placeholders["/"]); err != nil {
			return err
		}
	} else {
		p.Call(unix.SYS_MKDIRAT, b.scratch, "root", 0o755)
		dir := p.Call(unix.SYS_OPENAT, b.scratch, "root", unix.O_PATH|unix.O_CLOEXEC).Result()
		b.root = b.cloneTree(dir, "", false).Keep()
		b.attach(b.root, dir)
		p.Close(dir)
	}
	for _, dir := range scratch.Dirs {
		p.Doing("create", dir.Path)
		b.makeDir(b.root, dir)
	}
	return nil
}

func (b *Builder) mountScratch(m mount) error {
	p, scratch := b.plan, b.Options.Scratch
	var tree nsexec.Slot
	if overlay, found := scratch.Overlays[m.Destination]; found {
		var err error
		if tree, err = b.mountOverlay(overlay, scratch.Placeholders[m.Destination]); err != nil {
			return err
		}
	} else if dir, found := scratch.Stored[m.Destination]; found {
		b.makeDir(b.store, dir)
		tree = b.cloneTree(b.store, dir.Path, false).Result()
	} else {
		mode, err := strconv.ParseUint(m.Source, 8, 32)
		if err != nil {
			return mountError(m, "%w", err)
		}
		name := b.newScratchDir(uint32(mode))
		p.Call(unix.SYS_FCHOWNAT, b.scratch, name, scratch.UID, scratch.GID, 0)
		tree = b.cloneTree(b.scratch, name, false).Result()
	}
	target := p.NewSlot()
	m.Source = "private space"
	b.openTarget(m, nsexec.CreateDirectory, target)
	b.attach(tree, target)
	b.setFlags(tree, m)
	b.recordMount(m.Destination, tree)
	p.Close(tree, target)
	return nil
}

func (b *Builder) mountLink(m mount) {
	p := b.plan
	link := p.OpenIn(b.root, m.Source, nsexec.CreateNothing, unix.O_NOFOLLOW).Result()
	target := p.OpenIn(b.root, m.Destination, nsexec.CreateNothing, unix.O_NOFOLLOW).Result()
	b.bindOver(link, target, 0)
	p.Close(link, target)
}

func (b *Builder) populateScratch() {
	p, scratch := b.plan, b.Options.Scratch
	for _, link := range scratch.Links {
		b.symlink(link.Target, link.Path)
	}
	for _, path := range scratch.FixedLinks { // a mount point cannot be renamed over
		p.Doing("mount the link", path)
		dir, name := b.openParent(path)
		link := p.Call(unix.SYS_OPENAT, dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC).Result()
		tree := b.cloneTree(link, "", false).Result()
		b.attach(tree, link)
		p.Close(tree, link, dir)
	}
	_, layered := scratch.Overlays["/"]
	for i, file := range scratch.Files {
		p.Doing("create", file.Path)
		if !layered || file.InScratchMount {
			dir, name := b.openParent(file.Path)
			b.createFile(dir, name, file)
			for _, path := range file.Replaces {
				b.replaceFile(path, dir, name)
			}
			for _, path := range file.Adds {
				b.addFile(path, dir, name)
			}
			p.Close(dir)
			continue
		}
		// A mount keeps it out of the layer, which may become an image.
		name := "file" + strconv.Itoa(i)
		b.createFile(b.scratch, name, file)
		tree := b.cloneTree(b.scratch, name, false).Result()
		b.BindFile(tree, file.Path)
		p.Close(tree)
	}
	if b.store != b.scratch {
		p.Close(b.store)
	}
	p.Close(b.scratch)
}

// replaceFile mounts dir's file name on a path, unless a box has removed that or put something else there.
func (b *Builder) replaceFile(path string, dir nsexec.Slot, name string) {
	p := b.plan
	p.Doing("replace", path)
	open := b.openExisting(path)
	open.Branch(func() {
		target, tree := open.Result(), b.cloneTree(dir, name, false).Result()
		p.Call(unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH).Tolerate(unix.EINVAL, unix.ENOTDIR)
		p.Close(tree, target)
	}, nil, unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP)
}

// addFile mounts dir's file name on a new path, unless a dangling link or a file is in the way.
func (b *Builder) addFile(path string, dir nsexec.Slot, name string) {
	b.plan.Doing("create", path)
	create := b.plan.OpenIn(b.root, path, nsexec.CreateFile, unix.O_NOFOLLOW)
	create.Branch(func() { b.plan.Close(create.Result()) }, nil, unix.ENOENT, unix.ENOTDIR, unix.EEXIST, unix.EACCES, unix.ELOOP, unix.EROFS)
	b.replaceFile(path, dir, name)
}

func (b *Builder) createFile(dir nsexec.Slot, name string, file File) {
	mode := 0o644
	if file.Executable {
		mode = 0o755
	}
	fd := b.plan.Call(unix.SYS_OPENAT, dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode).Result()
	if part := file.Insert; part.Size > 0 {
		b.plan.Write(fd, file.Content[:part.At])
		if source, err := unix.Open(part.Path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			b.plan.Fail(err)
		} else {
			from := b.plan.Give(source)
			b.plan.Call(unix.SYS_SENDFILE, fd, from, nsexec.Value(b.plan, int64(part.Offset)), part.Size)
			b.plan.Close(from)
		}
	}
	b.plan.Write(fd, file.Content[file.Insert.At:])
	b.plan.Close(fd)
}
