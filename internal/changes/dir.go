package changes

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// heldLevels bounds the descriptors of a deep walk: it holds this many last ones, and one in this many above.
const heldLevels = 64

const (
	toRead  = unix.S_IRUSR | unix.S_IXUSR
	toWrite = unix.S_IRWXU
)

// dir is an open directory. A nil one is empty.
type dir struct {
	parent *dir
	name   string
	depth  int
	held   int
	// rights are lent to the owner of this directory and of those beneath, for as long as each is open.
	rights uint32
	lent   bool
	mode   uint32
}

func openTop(top *os.File, rights uint32) (*dir, error) {
	fd, err := unix.FcntlInt(top.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	d := &dir{held: fd, rights: rights}
	d.lend()
	return d, nil
}

// openOwn opens a directory of lockrun's own, whose path may hold links.
func openOwn(path string) (*os.File, error) {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	return file, textfile.Plain(err)
}

// openShared opens a directory of the host's by the path that it had when it was shared. A sandbox that
// could write above it may have put a link there since.
func openShared(path string) (*os.File, error) {
	return openWithoutLinks(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY)
}

// openStored opens the tree's Upper or Manifest.
func (t Tree) openStored(path string, flags int) (*os.File, error) {
	if t.Store == "" {
		return os.OpenFile(path, flags, 0)
	}
	store, err := openOwn(t.Store)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	return openWithoutLinks(int(store.Fd()), strings.TrimPrefix(path, t.Store+"/"), flags)
}

func openWithoutLinks(dir int, path string, flags int) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) {
		err = errors.New("its path now leads through a link")
	}
	if err != nil {
		return nil, at(path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

func openTree(open func(string) (*os.File, error), path string, rights uint32) (*dir, error) {
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return openTop(file, rights)
}

func openDirAt(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (d *dir) enter(name string) (*dir, error) {
	fd, err := openDirAt(d.fd(), name)
	if err != nil {
		return nil, err
	}
	child := &dir{parent: d, name: name, depth: d.depth + 1, held: fd, rights: d.rights}
	child.lend()
	if child.depth > heldLevels && child.depth%heldLevels != 0 {
		far := child
		for range heldLevels {
			far = far.parent
		}
		far.release()
	}
	return child, nil
}

// fd returns -1, which every call refuses, if a released directory has gone.
func (d *dir) fd() int {
	if d.held < 0 && d.parent != nil {
		d.held, _ = openDirAt(d.parent.fd(), d.name)
	}
	return d.held
}

func (d *dir) lend() {
	var stat unix.Stat_t
	if d.rights != 0 && unix.Fstat(d.held, &stat) == nil && stat.Mode&d.rights != d.rights {
		d.mode = stat.Mode &^ unix.S_IFMT
		d.lent = unix.Chmod(procfd.Path(d.held), d.mode|d.rights) == nil
	}
}

func (d *dir) release() {
	if d.held >= 0 {
		unix.Close(d.held)
		d.held = -1
	}
}

func (d *dir) close() {
	if d == nil {
		return
	}
	if d.lent {
		_ = unix.Chmod(procfd.Path(d.fd()), d.mode)
	}
	d.release()
}
