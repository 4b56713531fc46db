package fstree

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// The top levels of a walk keep their descriptors. Below them, only the last two levels do.
	levelsKeptOpen = 64
	// maxDepth bounds the stack of a recursive walk.
	maxDepth = 1 << 16
)

// The errors of a walk.
var (
	ErrMountPoint = errors.New("something is mounted here")
	ErrMoved      = errors.New("a directory was moved meanwhile")
	ErrTooDeep    = errors.New("the tree is deeper than the limit of 65,536 directories")
)

// Options apply to a directory and for all that are entered from it.
type Options struct {
	// OneMount makes [Dir.Enter] refuse a mount point, with [ErrMountPoint].
	OneMount bool
	// UnlockDirs has the rights, such as [ToList], that [Dir.Unlock] adds to each directory as it is opened.
	UnlockDirs uint32
	// UnlockFiles makes a file readable to its owner for the moment in which it is opened or its attributes are read.
	UnlockFiles bool
	// Frozen promises that nothing changes the tree, which lets [Dir.OpenFile] skip its checks.
	Frozen bool
}

// Dir is an open directory in a tree. Its methods take the name of one entry, and never follow a link.
// A nil Dir reads as an empty directory.
//
// A walk enters a directory, and closes it before it closes the parent. So that any depth takes a bounded
// number of descriptors, a Dir other than the top must not be used while a grandchild of it is open.
type Dir struct {
	tree   *tree
	parent *Dir
	name   string
	depth  int
	// fd is an O_PATH descriptor. It is -1 while the walk is far below, and id then identifies the directory when it is reopened.
	fd int
	id FileID
	// unlocked is nil unless the mode has to be restored.
	unlocked *modeChange
}

// tree is what the directories of one walk share.
type tree struct {
	Options
	// crew, if set, does the visits of [Dir.visitAndClose].
	crew *Crew
}

var direntBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

const dirFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// OpenDir opens the top of a tree. It follows links in the path, except in the last component.
func OpenDir(path string, options Options) (*Dir, error) {
	fd, err := unix.Open(path, dirFlags, 0)
	if err != nil {
		return nil, ErrorAt(path, err)
	}
	return newTop(fd, path, options), nil
}

// DirFromFD returns the directory that fd is open on, as the top of a tree. The caller still has to close fd.
func DirFromFD(fd int, options Options) (*Dir, error) {
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return newTop(fd, "", options), nil
}

func newTop(fd int, name string, options Options) *Dir {
	d := &Dir{tree: &tree{Options: options}, name: name, fd: fd}
	_ = d.Unlock(options.UnlockDirs) // if the rights are needed, the call that needs them fails
	return d
}

// FD returns a descriptor for the *at system calls. It may be an O_PATH one.
func (d *Dir) FD() int { return d.fd }

// Parent returns the directory that d was entered from, or nil for the top.
func (d *Dir) Parent() *Dir { return d.parent }

// Enter opens a subdirectory. It fails with ENOTDIR if the name is a link or any other file.
func (d *Dir) Enter(name string) (*Dir, error) {
	if d.depth == maxDepth {
		return nil, ErrTooDeep
	}
	fd, err := d.openPath(name, dirFlags)
	if err != nil {
		return nil, err
	}
	child := &Dir{tree: d.tree, parent: d, name: name, depth: d.depth + 1, fd: fd}
	_ = child.Unlock(d.tree.UnlockDirs) // as in newTop
	if d.depth > levelsKeptOpen {
		d.parent.release()
	}
	return child, nil
}

func (d *Dir) openPath(name string, flags int) (int, error) {
	if !d.tree.OneMount {
		return unix.Openat(d.fd, name, flags, 0)
	}
	fd, err := unix.Openat2(d.fd, name, &unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.EXDEV) {
		err = ErrMountPoint
	}
	return fd, err
}

// release closes the descriptor until the walk comes back up.
func (d *Dir) release() {
	if self, err := d.Lstat(""); err == nil {
		unix.Close(d.fd)
		d.fd, d.id = -1, self.ID()
	}
}

// reopenParent undoes release. It checks what ".." leads to, or a rename could take the walk out of its tree.
func (d *Dir) reopenParent() error {
	if d.parent == nil || d.parent.fd >= 0 {
		return nil
	}
	fd, err := unix.Openat(d.fd, "..", dirFlags, 0)
	if err != nil {
		return ErrMoved
	}
	if found, err := Lstat(fd, ""); err != nil || found.ID() != d.parent.id {
		unix.Close(fd)
		return ErrMoved
	}
	d.parent.fd = fd
	return nil
}

// Close restores the mode of a directory that was unlocked, and closes it. [ErrMoved] means that the walk
// cannot go back up: calls on the directories above the parent fail with EBADF.
func (d *Dir) Close() error {
	if d == nil {
		return nil
	}
	err := d.unlocked.undo(d.fd)
	unix.Close(d.fd)
	d.fd, d.unlocked = -1, nil
	if d.parent != nil {
		err = errors.Join(err, d.parent.reopenParent())
	}
	return err
}

// Lstat is [Lstat] in this directory.
func (d *Dir) Lstat(name string) (Entry, error) {
	if d == nil {
		return Entry{}, nil
	}
	return Lstat(d.fd, name)
}

// OpenSelf opens the directory for reading, for the calls that refuse an O_PATH descriptor.
func (d *Dir) OpenSelf() (int, error) {
	return unix.Openat(d.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

// Names returns the names of the entries, sorted.
func (d *Dir) Names() (names []string, err error) {
	err = d.EachName(func(name string) error {
		names = append(names, name)
		return nil
	})
	slices.Sort(names)
	return names, err
}

// EachName visits the entries in no order, and stops at the first error. It holds only a few names in memory,
// but keeps a descriptor open meanwhile, so a walk of any depth uses [Dir.Names].
func (d *Dir) EachName(visit func(name string) error) error {
	if d == nil {
		return nil
	}
	fd, err := d.OpenSelf()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	buffer := direntBuffers.Get().(*[16 << 10]byte)
	defer direntBuffers.Put(buffer)
	for {
		length, err := ignoringEINTR(func() (int, error) { return unix.Getdents(fd, buffer[:]) })
		if err != nil || length == 0 {
			return err
		}
		_, _, names := unix.ParseDirent(buffer[:length], -1, nil)
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

// visitEntriesOf enters a subdirectory and visits each name in it. It skips one that is gone.
func (d *Dir) visitEntriesOf(name string, visit func(child *Dir, name string) error) error {
	child, err := d.Enter(name)
	if isGone(err) {
		return nil
	} else if err != nil {
		return d.ErrorAt(name, err)
	}
	return child.visitAndClose(visit)
}

func (d *Dir) visitAndClose(visit func(d *Dir, name string) error) error {
	names, err := d.Names()
	if isGone(err) {
		err = nil
	}
	if err = d.ErrorAt("", err); err == nil {
		err = d.tree.crew.Each(d, names, func(name string) error { return visit(d, name) })
	}
	if closeErr := d.Close(); err == nil {
		return d.ErrorAt("", closeErr)
	}
	return err
}

// ErrorAt is [ErrorAt] for an entry of this directory, or for the directory itself if the name is empty.
func (d *Dir) ErrorAt(name string, err error) error {
	if err == nil {
		return nil
	}
	names := []string{name}
	for ; d != nil; d = d.parent {
		names = append(names, d.name)
	}
	slices.Reverse(names)
	return ErrorAt(strings.Join(slices.DeleteFunc(names, func(name string) bool { return name == "" }), "/"), err)
}

// ignoringEINTR repeats an interrupted call. Network filesystems and FUSE return EINTR in spite of SA_RESTART.
func ignoringEINTR(call func() (int, error)) (int, error) {
	for {
		if result, err := call(); !errors.Is(err, unix.EINTR) {
			return result, err
		}
	}
}
