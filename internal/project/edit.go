package project

import (
	"errors"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

const setAsideSuffix = ".lockrun-disabled"

// OpenDir returns an O_PATH descriptor of a real path. A command may have swapped any part of it for a link, so it follows none.
func OpenDir(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// InParent works on an entry through its directory, which is writable meanwhile even if a command has made it read-only.
func InParent(path string, work func(dir int, name string) error) error {
	dir, err := OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	entry, err := fstree.Fstat(dir)
	if err == nil && entry.Mode&fstree.ToModify != fstree.ToModify && unix.Chmod(procfd.Path(dir), entry.Mode|fstree.ToModify) == nil {
		defer func() { _ = unix.Chmod(procfd.Path(dir), entry.Mode) }()
	}
	return work(dir, filepath.Base(path))
}

// SetAside gives a file or directory a name under which nothing runs it, and returns that path.
func SetAside(path string) (newPath string, err error) {
	err = InParent(path, func(dir int, name string) error {
		for count := 1; ; count++ {
			aside := name[:min(len(name), unix.NAME_MAX-2*len(setAsideSuffix))] + setAsideSuffix
			if count > 1 {
				aside += "-" + strconv.Itoa(count)
			}
			var stat unix.Stat_t
			if errors.Is(unix.Fstatat(dir, aside, &stat, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT) {
				newPath = filepath.Join(filepath.Dir(path), aside)
				return unix.Renameat(dir, name, dir, aside)
			} else if stat.Mode == 0 { // the directory cannot be searched
				return unix.EACCES
			}
		}
	})
	return newPath, err
}

// RemoveEmpty removes a link, a file or an empty directory.
func RemoveEmpty(path string) error {
	return InParent(path, func(dir int, name string) error {
		if err := unix.Unlinkat(dir, name, 0); err != unix.EISDIR {
			return err
		}
		return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	})
}
