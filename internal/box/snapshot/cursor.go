package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

const (
	// openLevels is how many of the directories above a cursor stay open. Deeper ones are found again by "..".
	openLevels = 128
	maxDepth   = 1 << 16
)

var (
	errMoved   = errors.New("a directory was moved meanwhile")
	errTooDeep = errors.New("the tree is deeper than the limit of 65,536 directories")
)

// cursor is a place in a tree, however long its path. It follows no link and enters no mount.
type cursor struct {
	levels []level
	buffer []byte
}

type level struct {
	name string
	fd   int
	// inode is noted when fd is closed on the way down.
	inode uint64
	// relock is the mode to put back, or 0, and rights are what was added to it.
	relock, rights uint32
}

func openDir(at int, path string) (int, error) {
	return unix.Openat(at, path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

func createFile(dir int, name string, mode uint32) (int, error) {
	return unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
}

// openEntry opens an entry for reading. If its mode denies the owner some of rights, and that binds
// the caller, it adds them and returns the mode to put back.
func openEntry(at int, name string, mode, rights uint32) (fd int, relock uint32, err error) {
	how := unix.OpenHow{Flags: unix.O_NOFOLLOW | unix.O_CLOEXEC}
	if mode&unix.S_IFMT == unix.S_IFDIR {
		how.Flags |= unix.O_DIRECTORY
		if at != unix.AT_FDCWD {
			how.Resolve = unix.RESOLVE_NO_XDEV
		}
	}
	if mode&rights == rights || unix.Faccessat2(at, name, rights>>6, unix.AT_EACCESS|unix.AT_SYMLINK_NOFOLLOW) == nil {
		how.Flags |= unix.O_NONBLOCK
		fd, err = unix.Openat2(at, name, &how)
		return fd, 0, err
	}
	// By descriptor, since the name may have become a link.
	how.Flags |= unix.O_PATH
	locked, err := unix.Openat2(at, name, &how)
	if err != nil {
		return -1, 0, err
	}
	defer unix.Close(locked)
	if err := unix.Chmod(procfd.Path(locked), mode&0o7777|rights); err != nil {
		return -1, 0, err
	}
	if fd, err = unix.Open(procfd.Path(locked), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		_ = unix.Chmod(procfd.Path(locked), mode&0o7777)
	}
	return fd, mode, err
}

// close puts the mode back, unless a running box has set another meanwhile.
func (l level) close() error {
	defer unix.Close(l.fd)
	var stat unix.Stat_t
	if l.relock == 0 || unix.Fstat(l.fd, &stat) == nil && stat.Mode != l.relock|l.rights {
		return nil
	}
	return unix.Fchmod(l.fd, l.relock&0o7777)
}

// lockModes keeps other processes from opening up a tree's entries, and from seeing those that this one has.
func lockModes(path string) (unlock func()) {
	fd, err := openDir(unix.AT_FDCWD, path)
	if err == nil {
		_ = unix.Flock(fd, unix.LOCK_EX) // a filesystem without locks is not worth a failure
	}
	return func() { unix.Close(fd) }
}

// fd returns the current directory, which at first is the process's.
func (c *cursor) fd() int {
	if len(c.levels) == 0 {
		return unix.AT_FDCWD
	}
	return c.levels[len(c.levels)-1].fd
}

// enter goes down into a directory, as by [openEntry].
func (c *cursor) enter(name string, mode, rights uint32) error {
	if len(c.levels) == maxDepth {
		return errTooDeep
	}
	fd, relock, err := openEntry(c.fd(), name, mode, rights)
	if errors.Is(err, unix.EXDEV) {
		return errors.New("something is mounted here")
	} else if err != nil {
		return err
	}
	if len(c.levels) > openLevels {
		parent := &c.levels[len(c.levels)-1]
		var stat unix.Stat_t
		if unix.Fstat(parent.fd, &stat) == nil {
			unix.Close(parent.fd)
			parent.fd, parent.inode = -1, stat.Ino
		}
	}
	c.levels = append(c.levels, level{name: name, fd: fd, relock: relock, rights: rights})
	return nil
}

// leave goes up. finish, unless nil, gets the directory that is left, and may take away the right to search it.
func (c *cursor) leave(finish func(fd int) error) (err error) {
	left := c.levels[len(c.levels)-1]
	c.levels = c.levels[:len(c.levels)-1]
	if c.fd() == -1 {
		parent := &c.levels[len(c.levels)-1]
		var stat unix.Stat_t
		fd, openErr := openDir(left.fd, "..")
		if openErr == nil && unix.Fstat(fd, &stat) == nil && stat.Ino == parent.inode {
			parent.fd = fd
		} else {
			unix.Close(fd)
			err = errMoved
		}
	}
	if err == nil && finish != nil {
		err = finish(left.fd)
	}
	if closeErr := left.close(); err == nil {
		err = closeErr
	}
	return err
}

// close leaves every directory.
func (c *cursor) close() {
	for len(c.levels) > 0 {
		_ = c.leave(nil)
	}
}

// names lists the current directory, which has just been entered, in order.
func (c *cursor) names() (names []string, err error) {
	if c.buffer == nil {
		c.buffer = make([]byte, 32<<10)
	}
	for {
		size, err := unix.ReadDirent(c.fd(), c.buffer)
		if err != nil || size == 0 {
			slices.Sort(names)
			return names, err
		}
		_, _, names = unix.ParseDirent(c.buffer[:size], -1, names)
	}
}

// errorAt names the entry of the current directory that an error concerns. It passes nil on.
func (c *cursor) errorAt(name string, err error) error {
	const shown = 200
	if err == nil {
		return nil
	}
	var parts []string
	for _, level := range c.levels {
		parts = append(parts, level.name)
	}
	path := strings.Join(append(parts, name), "/")
	if len(path) > 2*shown {
		path = path[:shown] + "..." + path[len(path)-shown:]
	}
	return fmt.Errorf("%q: %w", path, err)
}
