package rootfs

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// ScratchType is the type of a mount that is a new directory of the [Scratch] filesystem.
// Its source is the directory's mode, in octal.
const ScratchType = "scratch"

// scratchStage is where the scratch filesystem sits until the pivot: Linux before 6.15 cannot bind
// from a detached mount. It exists on every host, and no sandbox mounts from beneath /proc.
const scratchStage = "/proc/fs"

// Scratch is one tmpfs that holds an empty root and every scratch mount, so that they share one cap.
type Scratch struct {
	Size  int64
	Links []Link
	Files []File
	// Opened, if set, is given a descriptor of the filesystem.
	Opened func(fd int) error
}

// Link is a symbolic link to make in the root.
type Link struct{ Path, Target string }

// File is a small file to make in the root.
type File struct{ Path, Content string }

func (b *Builder) makeScratchRoot() {
	p, scratch := b.plan, b.Options.Scratch
	p.Doing("mount the scratch filesystem")
	// Inodes are not counted in the size, so they get a cap of their own. The extra pages are for Files.
	const pageSize, spareInodes = 4096, 1 << 14
	size := scratch.Size + int64(len(scratch.Files))*pageSize
	p.Call(unix.SYS_MOUNT, "scratch", scratchStage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV,
		"size="+strconv.FormatInt(size, 10)+",nr_inodes="+strconv.FormatInt(size/pageSize+spareInodes, 10))
	b.scratch = p.Open(scratchStage, unix.O_PATH).Keep()
	p.Call(unix.SYS_MKDIRAT, b.scratch, "root", 0o755)
	dir := p.Call(unix.SYS_OPENAT, b.scratch, "root", unix.O_PATH|unix.O_CLOEXEC).Result()
	b.root = b.cloneTree(dir, "", false).Keep()
	b.attach(b.root, dir)
	p.Close(dir)
	if scratch.Opened != nil {
		p.FetchFile(b.scratch, scratch.Opened)
	}
}

func (b *Builder) mountScratch(m mount) {
	p := b.plan
	mode, err := strconv.ParseUint(m.Source, 8, 32)
	if err != nil {
		p.Fail(err)
	}
	b.scratchDirs++
	name := strconv.Itoa(b.scratchDirs)
	p.Call(unix.SYS_MKDIRAT, b.scratch, name, mode)
	tree, target := b.cloneTree(b.scratch, name, false).Result(), p.Cell()
	m.Source = "private space"
	b.openTarget(m, nsexec.CreateDirectory, target)
	b.attach(tree, target)
	p.Close(tree, target)
}

func (b *Builder) populateScratch() {
	p := b.plan
	for _, link := range b.Options.Scratch.Links {
		b.symlink(link.Target, link.Path)
	}
	for _, file := range b.Options.Scratch.Files {
		p.Doing("create", file.Path)
		dir, name := b.openParent(file.Path)
		fd := p.Call(unix.SYS_OPENAT, dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644).Result()
		p.Write(fd, file.Content)
		p.Close(fd, dir)
	}
	p.Close(b.scratch)
}
