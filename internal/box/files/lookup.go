package files

import (
	"errors"
	"os"
	"path"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// openFile is a file that the executor has opened and passed back. Its ids are those that the box sees.
type openFile struct {
	fstree.Entry
	// file is nil if err is not.
	file *os.File
	err  error
	acls
	isHidden bool
}

func (f *openFile) close() { f.file.Close() }

// findHidden reports whether it is the mount that --hide puts over a path: a directory that cannot be listed, or a device that cannot be opened.
func (f *openFile) findHidden() bool {
	if !f.IsMountPoint || f.Type() != unix.S_IFCHR {
		return f.IsMountPoint && f.Mode&0o444 == 0
	}
	var filesystem unix.Statfs_t
	return unix.Fstatfs(int(f.file.Fd()), &filesystem) == nil && filesystem.Flags&unix.ST_NODEV != 0
}

// isPseudoFile reports whether the file is in /proc, /sys or a cgroup filesystem. Its content then depends on
// who reads it, so only the executor may read it.
func (f *openFile) isPseudoFile() bool {
	var filesystem unix.Statfs_t
	if unix.Fstatfs(int(f.file.Fd()), &filesystem) != nil {
		return false
	}
	switch filesystem.Type {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC:
		return true
	}
	return false
}

func (f *openFile) linkTarget() (string, error) {
	if f.isPseudoFile() {
		return "", unix.ELOOP
	}
	link, err := fstree.Lstat(int(f.file.Fd()), "")
	return string(link.Target), err
}

type lookupFlags int

const (
	followLink lookupFlags = 1 << iota
	// forReading opens a regular file for reading. All else is opened as O_PATH.
	forReading
	withACLs
)

// lookupAll opens paths in one round trip. The caller closes what was found.
func (f *FS) lookupAll(at any, paths []string, flags lookupFlags) ([]openFile, error) {
	type answer struct {
		stat   unix.Statx_t
		result int32
	}
	p, answers, all := f.plan, make([]answer, len(paths)), make([]openFile, len(paths))
	const answerSize = unsafe.Sizeof(answer{})
	answerBytes := unsafe.Slice((*byte)(unsafe.Pointer(&answers[0])), len(paths)*int(answerSize))
	first := p.Bytes(answerBytes)

	openFlags, statFlags := unix.O_NOFOLLOW, unix.AT_SYMLINK_NOFOLLOW
	if flags&followLink != 0 {
		openFlags, statFlags = 0, 0
	}
	// By the time it is opened, a regular file may have become a FIFO or a terminal.
	readable, pathOnly := f.how(openFlags|unix.O_NONBLOCK|unix.O_NOCTTY, 0), f.how(openFlags|unix.O_PATH, 0)
	for i, name := range paths {
		stat := first + nsexec.Address(uintptr(i)*answerSize)
		result, returned := stat.At(unsafe.Offsetof(answer{}.result)), p.NewSlot()
		open := func(how nsexec.Address) func() {
			return func() { p.Call(unix.SYS_OPENAT2, at, name, how, howSize).TolerateAll().Into(result) }
		}
		if flags&forReading != 0 {
			f.callIgnoringError(unix.SYS_STATX, at, name, statFlags, unix.STATX_TYPE, stat)
			p.If(stat.At(unsafe.Offsetof(answer{}.stat.Mode)), unix.S_IFMT, unix.S_IFREG, open(readable), open(pathOnly))
		} else {
			open(pathOnly)()
		}
		f.ifSucceeded(result, func() {
			f.call(unix.SYS_STATX, result, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, stat)
			p.Copy(result, returned)
		}, func() { p.Copy(f.file, returned) }) // the plan always returns a descriptor, so send a dummy
		p.FetchFile(returned, func(fd int) error {
			all[i].file = os.NewFile(uintptr(fd), "the file")
			return nil
		})
		f.callIgnoringError(unix.SYS_CLOSE, result)
	}
	p.Fetch(first, len(answerBytes), func(data []byte) { copy(answerBytes, data) })
	err := f.run()
	for i, answer := range answers {
		if err != nil || answer.result < 0 {
			all[i].close()
			all[i] = openFile{err: unix.Errno(-answer.result)}
		} else {
			all[i].Entry = fstree.EntryOf(&answer.stat)
			all[i].isHidden = all[i].findHidden()
		}
	}
	for i := 0; flags&withACLs != 0 && err == nil && i < len(all); i++ {
		err = f.readACLs(at, paths[i], flags, &all[i])
	}
	return all, err
}

// lookup opens one path. An error names the current subject.
func (f *FS) lookup(at any, path string, flags lookupFlags) (openFile, error) {
	all, err := f.lookupAll(at, []string{path}, flags)
	switch {
	case err != nil:
		all[0].close()
		return openFile{}, err
	case errors.Is(all[0].err, unix.ELOOP):
		return openFile{}, f.errorHere(explainedError{"a loop of links, or a link of /proc to a process's files", unix.ELOOP})
	case all[0].err != nil:
		return openFile{}, f.errorHere(all[0].err)
	}
	return all[0], nil
}

// stat is lookup for the status alone. A missing file gives the zero Entry.
func (f *FS) stat(at any, path string, flags lookupFlags) (openFile, error) {
	existing, err := f.lookup(at, path, flags)
	existing.close()
	if errors.Is(err, unix.ENOENT) {
		err = nil
	}
	return existing, err
}

// enter opens the directory at a path as f.dir.
func (f *FS) enter(at any, dir string, makeMissing bool) error {
	if dir == "" {
		dir = "."
	}
	f.openDir(f.dir, at, dir, unix.O_PATH, 0)
	err := f.run()
	parent, name := path.Split(strings.TrimRight(dir, "/"))
	if !makeMissing || !errors.Is(err, unix.ENOENT) || dir == "." {
		return err
	}
	if err := f.enter(at, parent, true); err != nil {
		return err
	}
	f.try(func() { f.call(unix.SYS_MKDIRAT, f.dir, name, newDirMode) }, unix.EEXIST, func() {})
	f.openDir(f.dir, f.dir, name, unix.O_PATH, 0)
	return f.run()
}

// enterParent follows links to where a file is or would be. It opens that directory as f.dir, and returns the file's name in it.
func (f *FS) enterParent(target string, makeParents bool) (string, error) {
	var at any = unix.AT_FDCWD
	for range maxLinks {
		parent, name := path.Split(target)
		if !isName(name) {
			return "", f.errorHere(unix.EISDIR)
		}
		if err := f.enter(at, parent, makeParents); err != nil {
			return "", err
		}
		existing, err := f.lookup(f.dir, name, 0)
		if !existing.IsSymlink() {
			existing.close()
			if errors.Is(err, unix.ENOENT) {
				err = nil
			}
			return name, err
		}
		target, err = existing.linkTarget()
		existing.close()
		if err != nil {
			return "", f.errorHere(err)
		}
		at = f.dir
	}
	return "", f.errorHere(unix.ELOOP)
}

// isName reports whether the last part of a path is an entry's own name.
func isName(part string) bool { return part != "" && part != "." && part != ".." }
