package fstree

import (
	"cmp"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// Durability says what a power cut may leave of a file that was replaced.
type Durability int

const (
	// NoSync may leave the file empty or damaged.
	NoSync Durability = iota
	// SyncContent leaves the old content or the new.
	SyncContent
	// SyncAll leaves the new content.
	SyncAll
)

// WriteOptions say how a file is replaced.
type WriteOptions struct {
	// Mode is the new file's, before the umask.
	Mode       uint32
	Durability Durability
	// Draft is the path at which the content is written before the rename. By default it is a [TemporaryName]
	// beside the file. A writer that holds a lock can give a fixed one, so that kills leave at most one draft behind.
	Draft string
}

// WriteFile replaces a file atomically: a reader sees the old content or the new, and after an error the old.
// If the path is a link, the link is replaced.
func WriteFile(path string, content []byte, options WriteOptions) error {
	return WriteFileAt(unix.AT_FDCWD, path, content, options)
}

// WriteFileAt is [WriteFile] for a path that is relative to the directory dir.
func WriteFileAt(dir int, path string, content []byte, options WriteOptions) error {
	d := newDraft(dir, path, options)
	fd, err := d.create()
	if err != nil {
		return ErrorAt(path, err)
	}
	if err = writeAt(fd, content, 0); err == nil {
		err = d.sync(fd)
	}
	return ErrorAt(path, d.finish(cmp.Or(err, unix.Close(fd))))
}

// StreamFileAt is [WriteFileAt] for content that takes long to make. Where the filesystem allows, the draft has
// no name until fill returns, so that a kill leaves nothing behind. An error from fill is returned as it is.
func StreamFileAt(dir int, path string, options WriteOptions, fill func(io.Writer) error) error {
	d := newDraft(dir, path, options)
	fd, err := unix.Openat(dir, filepath.Dir(path), unix.O_WRONLY|unix.O_TMPFILE|unix.O_CLOEXEC, options.Mode)
	unnamed := err == nil
	if !unnamed {
		if fd, err = d.create(); err != nil {
			return ErrorAt(path, err)
		}
	}
	file := os.NewFile(uintptr(fd), path)
	if err := fill(file); err != nil {
		file.Close()
		return d.finish(err)
	}
	if unnamed {
		_ = unix.Unlinkat(dir, d.Draft, 0) // a fixed name may be left from a kill
		err = unix.Linkat(unix.AT_FDCWD, procfd.Path(fd), dir, d.Draft, unix.AT_SYMLINK_FOLLOW)
	}
	if err == nil {
		err = d.sync(fd)
	}
	return ErrorAt(path, d.finish(cmp.Or(err, file.Close())))
}

// draft is a file on its way to replacing path.
type draft struct {
	WriteOptions
	dir  int
	path string
}

func newDraft(dir int, path string, options WriteOptions) draft {
	if options.Draft == "" {
		parent, _ := filepath.Split(path)
		options.Draft = parent + TemporaryName()
	}
	return draft{options, dir, path}
}

func (d draft) create() (int, error) {
	return unix.Openat(d.dir, d.Draft, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_CLOEXEC, d.Mode)
}

func (d draft) sync(fd int) error {
	if d.Durability == NoSync {
		return nil
	}
	return fsync(fd)
}

// finish renames the draft into place, or removes it if writing it failed.
func (d draft) finish(err error) error {
	if err == nil {
		err = unix.Renameat(d.dir, d.Draft, d.dir, d.path)
	}
	if err != nil {
		_ = unix.Unlinkat(d.dir, d.Draft, 0)
	}
	if err != nil || d.Durability != SyncAll {
		return err
	}
	parent, err := unix.Openat(d.dir, filepath.Dir(d.path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return fsync(parent)
}
