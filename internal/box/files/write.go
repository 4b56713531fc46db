package files

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

const (
	newFileMode = 0o644
	newDirMode  = 0o755
	// permissions leaves out setuid and setgid.
	permissions = 0o1777
)

// Write replaces a file atomically, and makes its parent directories. It follows a link, as a shell
// would. An existing file must be writable. It keeps its mode and ACL, and its owner if the user may set that.
func (f *FS) Write(path string, in io.Reader) (err error) {
	defer addVerb(&err, "write")
	f.setSubject(path)
	old, err := f.stat(unix.AT_FDCWD, path, followLink|withACLs)
	exists := old.Exists()
	switch {
	case err != nil:
		return err
	case old.isHidden:
		return f.errorHere(errHidden)
	case old.IsDir():
		return f.errorHere(unix.EISDIR)
	case exists && !old.IsRegular():
		return f.errorHere(errNotRegular)
	}
	name, err := f.enterParent(path, true)
	if err != nil {
		return err
	}
	defer f.discardOnError(&err)
	if exists {
		// A rename needs only the right to write to the directory, so check the file too.
		f.call(unix.SYS_FACCESSAT2, f.dir, name, unix.W_OK, unix.AT_EACCESS)
		f.beginFile(0o600)
	} else {
		f.beginFile(newFileMode)
	}
	if _, err := f.appendAll(in); err != nil {
		return err
	}
	if exists {
		f.unlessFailed(func() {
			f.callIgnoringError(unix.SYS_FREMOVEXATTR, f.file, acl.Access) // the directory's default, if it has one
			f.callIgnoringError(unix.SYS_FCHOWN, f.file, -1, old.GID)
		})
		f.call(unix.SYS_FCHMOD, f.file, old.access.Narrow(old.Mode&permissions))
		f.setACLs(f.file, old.acls)
		f.unlessFailed(func() { f.callIgnoringError(unix.SYS_FCHOWN, f.file, old.UID, -1) })
		// Without this, a power cut could leave neither the old content nor the new.
		f.call(unix.SYS_FDATASYNC, f.file)
	}
	f.finishFile(name)
	if err = f.run(); errors.Is(err, unix.EBUSY) {
		return f.errorHere(explainedError{"a file that is shared on its own cannot be replaced; share its directory", unix.EBUSY})
	}
	return err
}

// beginFile makes f.file a new file in f.dir, which has no name yet if the filesystem allows that.
func (f *FS) beginFile(mode uint32) {
	const flags = unix.O_WRONLY | unix.O_CLOEXEC
	f.plan.Copy(0, f.hasName)
	f.try(func() { f.call(unix.SYS_OPENAT, f.dir, ".", flags|unix.O_TMPFILE, mode) }, unix.EOPNOTSUPP, func() {
		f.plan.Copy(1, f.hasName)
		f.call(unix.SYS_OPENAT, f.dir, f.temporary, flags|unix.O_CREAT|unix.O_EXCL, mode)
	})
	f.unlessFailed(func() {
		f.plan.Call(unix.SYS_DUP3, f.status, f.file, unix.O_CLOEXEC)
		f.plan.Close(f.status)
	})
}

// appendAll appends all of in to f.file. The executor does the writing, so the memory is charged to the box.
func (f *FS) appendAll(in io.Reader) (total int64, err error) {
	if f.buffer == nil {
		f.buffer = make([]byte, batchBytes/4)
	}
	for {
		size, readErr := in.Read(f.buffer)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return total, f.errorHere(readErr)
		}
		if err := f.reserve(int64(size)); err != nil {
			return total, f.errorHere(err)
		}
		if size > 0 {
			f.unlessFailed(func() {
				f.call(unix.SYS_WRITE, f.file, f.plan.Bytes(f.buffer[:size]), size)
				f.unlessFailed(func() { f.plan.If(f.status, -1, size, nil, func() { f.plan.Copy(-int(unix.ENOSPC), f.status) }) })
			})
			f.bytes += size
			f.appended += int64(size)
			total += int64(size)
		}
		if readErr != nil {
			return total, nil
		}
		if err := f.runIfFull(); err != nil {
			return total, err
		}
	}
}

// finishFile gives f.file its name.
func (f *FS) finishFile(name string) {
	f.plan.If(f.hasName, -1, 1, func() { f.call(unix.SYS_RENAMEAT2, f.dir, f.temporary, f.dir, name, 0) }, func() {
		f.createOrReplace(name, func(name string) {
			// Before Linux 6.10, the first way takes a capability.
			f.try(func() { f.call(unix.SYS_LINKAT, f.file, "", f.dir, name, unix.AT_EMPTY_PATH) }, unix.ENOENT, func() {
				f.call(unix.SYS_LINKAT, unix.AT_FDCWD, procfd.Path(f.fileNumber), f.dir, name, unix.AT_SYMLINK_FOLLOW)
			})
		})
	})
	f.closeFile()
}

func (f *FS) closeFile() {
	f.plan.Call(unix.SYS_DUP3, f.dir, f.file, unix.O_CLOEXEC)
	f.appended = 0
}

// createOrReplace calls create to make an entry in f.dir. It atomically replaces anything of that name but a directory.
func (f *FS) createOrReplace(name string, create func(name string)) {
	f.try(func() { create(name) }, unix.EEXIST, func() {
		create(f.temporary)
		f.call(unix.SYS_RENAMEAT2, f.dir, f.temporary, f.dir, name, 0)
		// The temporary name remains if the rename failed, or if both were names of one file.
		f.callIgnoringError(unix.SYS_UNLINKAT, f.dir, f.temporary, 0)
	})
}

// discardOnError removes an unfinished file.
func (f *FS) discardOnError(err *error) {
	if *err != nil {
		f.callIgnoringError(unix.SYS_UNLINKAT, f.dir, f.temporary, 0)
		f.closeFile()
		_ = f.run() // the first error is the one to report
	}
}
