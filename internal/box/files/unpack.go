package files

import (
	"archive/tar"
	"cmp"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/nsexec"
)

var errLinkInTheWay = explainedError{"a link is in the way, and nothing is written through one", unix.ELOOP}

// unpacker makes entries beneath a directory, and follows no link there. Each file appears
// atomically. A directory that was there already keeps its mode.
type unpacker struct {
	*FS
	// destination is the directory's path, for errors.
	destination string
	// current is the name of the directory in FS.dir.
	current string
	dirs    map[string]*directory
	// order has parents before their children.
	order []*directory
	// unlocked are the directories that were there and read-only, with their modes.
	unlocked []directory
}

type directory struct {
	name    string
	mode    uint32
	mtime   time.Time
	existed int
	// owner is nil if no entry names the directory.
	owner *owner
	acls
}

// unpack calls fill to add entries beneath f.dir.
func (f *FS) unpack(destination string, fill func(*unpacker) error) (err error) {
	u := &unpacker{FS: f, destination: destination, current: ".", dirs: map[string]*directory{".": {name: ".", existed: 1}}}
	f.linkError = errLinkInTheWay
	defer func() { err, f.linkError = cmp.Or(err, u.relock()), nil }()
	defer f.discardOnError(&err)
	f.openDir(f.root, f.dir, ".", unix.O_PATH, 0)
	if err = fill(u); err == nil {
		err = u.finish()
	}
	return err
}

func (u *unpacker) add(entry *tar.Header, content io.Reader) error {
	u.setSubject(path.Join(u.destination, entry.Name))
	if err := u.reserve(fstree.MinEntrySize); err != nil {
		return u.errorHere(err)
	}
	lists, name := aclsInTar(entry), path.Base(entry.Name)
	mode := lists.access.Narrow(uint32(entry.Mode & permissions))
	if entry.Typeflag == tar.TypeDir {
		// An earlier copy of a read-only tree may have made the destination itself.
		if len(u.order) == 0 && mode&rightsToFill != rightsToFill {
			if err := u.unlock(u.dirs["."]); err != nil {
				return err
			}
		}
		dir, err := u.moveTo(entry.Name)
		if err != nil {
			return err
		}
		dir.mode, dir.mtime, dir.acls, dir.owner = mode, entry.ModTime, lists, ownerOf(entry)
		return u.runIfFull()
	}
	if _, err := u.moveTo(path.Dir(entry.Name)); err != nil {
		return err
	}
	switch entry.Typeflag {
	case tar.TypeReg:
		u.beginFile(mode)
		if err := u.fillFile(content, entry.Size); err != nil {
			return err
		}
		u.setACLs(u.file, acls{access: lists.access})
		u.call(unix.SYS_UTIMENSAT, u.file, 0, u.times(entry.ModTime), 0)
		u.setOwner(u.file, "", ownerOf(entry))
		u.finishFile(name)
	case tar.TypeLink:
		u.openInTree(u.other, path.Dir(entry.Linkname), unix.O_PATH)
		u.createOrReplace(name, func(name string) { u.call(unix.SYS_LINKAT, u.other, path.Base(entry.Linkname), u.dir, name, 0) })
	default:
		u.createOrReplace(name, func(name string) {
			if entry.Typeflag == tar.TypeSymlink {
				u.call(unix.SYS_SYMLINKAT, entry.Linkname, u.dir, name)
			} else {
				u.call(unix.SYS_MKNODAT, u.dir, name, unix.S_IFIFO|mode, 0)
			}
			u.call(unix.SYS_UTIMENSAT, u.dir, name, u.times(entry.ModTime), unix.AT_SYMLINK_NOFOLLOW)
			u.setOwner(u.dir, name, ownerOf(entry))
		})
	}
	u.bytes += 2 * (len(entry.Name) + len(entry.Linkname))
	return u.runIfFull()
}

// moveTo opens a directory of the tree as u.dir, and makes it if need be.
func (u *unpacker) moveTo(name string) (*directory, error) {
	dir, known := u.dirs[name]
	if !known {
		return u.makeDir(name)
	}
	if name != u.current {
		u.openInTree(u.dir, name, unix.O_PATH)
		u.current = name
	}
	return dir, u.runIfFull()
}

// makeDir is moveTo for a directory that the tree has not named before.
func (u *unpacker) makeDir(name string) (*directory, error) {
	parent, err := u.moveTo(path.Dir(name))
	if err != nil {
		return nil, err
	}
	dir := &directory{name: name, mode: newDirMode}
	u.dirs[name], u.order, u.current = dir, append(u.order, dir), name
	existed := u.plan.NewSlot()
	// Other users are kept out until it is complete and gets its mode.
	u.try(func() { u.call(unix.SYS_MKDIRAT, u.dir, path.Base(name), 0o700) }, unix.EEXIST, func() { u.plan.Copy(1, existed) })
	u.plan.FetchValue(existed, &dir.existed)
	u.openDir(u.dir, u.dir, path.Base(name), unix.O_PATH, unix.RESOLVE_NO_SYMLINKS)
	if u.bytes += len(name); parent.existed == 0 {
		return dir, u.runIfFull()
	}
	if err := u.run(); err != nil || dir.existed == 0 {
		return dir, err
	}
	return dir, u.unlock(dir)
}

// fillFile writes size bytes of content to u.file, and keeps the holes of a file on disk.
func (u *unpacker) fillFile(content io.Reader, size int64) error {
	var written int64
	write := func(part io.Reader, offset, length int64) error {
		for written < offset {
			step := min(offset-written, math.MaxInt32)
			u.skip(int(step))
			written += step
			if err := u.runIfFull(); err != nil {
				return err
			}
		}
		appended, err := u.appendAll(part)
		if written += appended; err == nil && appended < length {
			return u.errorHere(fstree.ErrShrank)
		}
		return err
	}
	file, onDisk := content.(*os.File)
	if !onDisk {
		return write(content, 0, size)
	}
	for offset, length := range fstree.Extents(int(file.Fd()), size) {
		if err := write(io.NewSectionReader(file, offset, length), offset, length); err != nil {
			return err
		}
	}
	if written < size {
		return write(io.NewSectionReader(file, size-1, 1), size-1, 1)
	}
	return nil
}

// skip leaves a hole. The new offset is not kept in the status, where it could look like an error.
func (u *unpacker) skip(length int) {
	u.unlessFailed(func() {
		u.plan.Call(unix.SYS_LSEEK, u.file, length, unix.SEEK_CUR).
			Branch(nil, func() { u.plan.Copy(-int(unix.EFBIG), u.status) }, unix.EINVAL, unix.EOVERFLOW)
	})
}

func (u *unpacker) times(mtime time.Time) nsexec.Address {
	return nsexec.Value(u.plan, [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: mtime.Unix(), Nsec: int64(mtime.Nanosecond())}})
}

// finish gives the new directories their modes and times. The box may have replaced one by now, but no link is
// followed, so this changes nothing that the box could not change itself.
func (u *unpacker) finish() error {
	if err := u.run(); err != nil {
		return err
	}
	// Parents come first, except those whose mode or ACL may keep the owner out.
	var order, closed []*directory
	for _, dir := range u.order {
		switch {
		case dir.existed == 1:
		case dir.mode&unix.S_IXUSR == 0 || dir.access != nil:
			closed = append(closed, dir)
		default:
			order = append(order, dir)
		}
	}
	slices.Reverse(closed)
	for _, dir := range append(order, closed...) {
		u.setSubject(path.Join(u.destination, dir.name))
		u.stepInTree(u.current, dir.name, unix.O_RDONLY)
		u.current = dir.name
		if !dir.mtime.IsZero() {
			u.call(unix.SYS_UTIMENSAT, u.dir, 0, u.times(dir.mtime), 0)
		}
		u.call(unix.SYS_FCHMOD, u.dir, dir.mode)
		u.setACLs(u.dir, dir.acls)
		u.setOwner(u.dir, "", dir.owner)
		if err := u.runIfFull(); err != nil {
			return err
		}
	}
	return u.run()
}
