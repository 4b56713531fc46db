package snapshot

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// noFile stands for the content of a record that has none to read.
const noFile = -1

// scanner turns a tree into records.
type scanner struct {
	cursor
	// known, unless nil, may fill in a regular file's place and extended attributes without its being opened.
	known func(*record) bool
	// emit gets each record, and a descriptor for a regular file that is neither known nor met before.
	emit func(r *record, content int) error
	// linked has the first record of each file that has several names.
	linked  map[fileID]*record
	scratch []byte
	// dirLength is that of the current directory's path from the top, with a slash.
	dirLength int
	paths     longpath.Tally
}

func (s *scanner) scan(path string) error {
	defer lockModes(path)()
	defer s.close()
	s.linked, s.scratch = map[fileID]*record{}, make([]byte, 64<<10) // the kernel's limit on an attribute
	return s.visit(path)
}

func (s *scanner) visit(name string) error {
	if err := s.paths.Add(s.dirLength + len(name)); err != nil {
		return s.errorAt(name, err)
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(s.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return s.errorAt(name, err)
	}
	r := &record{name: name, mode: int64(stat.Mode), uid: int64(stat.Uid), gid: int64(stat.Gid), device: int64(stat.Rdev), stamp: stampOf(&stat)}
	switch {
	case r.kind() == unix.S_IFDIR:
		return s.visitDir(r)
	case len(s.levels) == 0:
		return s.errorAt(name, unix.ENOTDIR)
	case stat.Nlink > 1:
		id := fileID{stat.Dev, stat.Ino}
		if first := s.linked[id]; first != nil {
			again := *first
			again.name = name
			return s.errorAt(name, s.emit(&again, noFile))
		}
		s.linked[id] = r
		r.linkGroup, r.links = int64(len(s.linked)), int64(stat.Nlink)
	}
	if r.kind() == unix.S_IFREG {
		return s.errorAt(name, s.visitFile(r))
	}
	return s.errorAt(name, s.visitSpecial(r))
}

func (s *scanner) visitDir(r *record) error {
	name := r.name
	if err := s.enter(name, uint32(r.mode), rightsToList); err != nil {
		return s.errorAt(name, err)
	}
	if len(s.levels) == 1 {
		r.name = "."
	}
	names, err := s.names()
	if err == nil {
		r.xattrs, err = s.xattrsOf(s.fd())
	}
	if err == nil {
		err = s.emit(r, noFile)
	}
	if err != nil {
		return s.errorAt(".", err)
	}
	s.dirLength += len(r.name) + 1
	for _, child := range names {
		if err := s.visit(child); err != nil {
			return err
		}
	}
	s.dirLength -= len(r.name) + 1
	if err := s.emit(&record{}, noFile); err != nil {
		return s.errorAt(".", err)
	}
	return s.errorAt(name, s.leave(nil))
}

func (s *scanner) visitFile(r *record) error {
	if s.known != nil && s.known(r) {
		return s.emit(r, noFile)
	}
	fd, relock, err := openEntry(s.fd(), r.name, uint32(r.mode), unix.S_IRUSR)
	if err != nil {
		return err
	}
	r.xattrs, err = s.xattrsOf(fd)
	// The mode goes back before the long part, so that a kill is unlikely to leave it changed.
	if relock != 0 {
		err = errors.Join(err, unix.Fchmod(fd, relock&0o7777))
	}
	defer unix.Close(fd)
	if err != nil {
		return err
	}
	return s.emit(r, fd)
}

func (s *scanner) visitSpecial(r *record) (err error) {
	if r.kind() == unix.S_IFLNK {
		size, err := unix.Readlinkat(s.fd(), r.name, s.scratch)
		if err != nil {
			return err
		}
		r.target = string(s.scratch[:size])
	}
	path := procfd.Path(s.fd()) + "/" + r.name
	r.xattrs, err = s.readXattrs(
		func(into []byte) (int, error) { return unix.Llistxattr(path, into) },
		func(name string, into []byte) (int, error) { return unix.Lgetxattr(path, name, into) })
	if err != nil {
		return err
	}
	return s.emit(r, noFile)
}

func (s *scanner) xattrsOf(fd int) ([]xattr, error) {
	return s.readXattrs(
		func(into []byte) (int, error) { return unix.Flistxattr(fd, into) },
		func(name string, into []byte) (int, error) { return unix.Fgetxattr(fd, name, into) })
}

func (s *scanner) readXattrs(list func([]byte) (int, error), get func(string, []byte) (int, error)) (xattrs []xattr, err error) {
	// The kernel allocates as much as it is offered, so ask first whether there are any.
	size, err := list(nil)
	if size > 0 {
		size, err = list(s.scratch)
	}
	if errors.Is(err, unix.EOPNOTSUPP) || err == nil && size == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(string(s.scratch[:size-1]), "\x00") {
		size, err := get(name, s.scratch)
		if err != nil {
			return nil, xattrError(name, err)
		}
		xattrs = append(xattrs, xattr{name, string(s.scratch[:size])})
	}
	return xattrs, nil
}
