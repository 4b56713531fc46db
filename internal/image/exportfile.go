package image

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ExportFile is [Export] to a path. A regular file appears whole or not at all.
func ExportFile(ref, path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := os.FileMode(0o666)
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		mode = info.Mode().Perm()
	} else if err == nil {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
		if err != nil {
			return err
		}
		return cmp.Or(Export(ref, file), file.Close())
	}

	// A file without a name leaves nothing behind if lockrun is killed, but not every filesystem has them.
	draft := fmt.Sprintf("%s/.lockrun-export-%x", filepath.Dir(path), rand.Uint64())
	defer os.Remove(draft)
	file, err := os.OpenFile(filepath.Dir(path), os.O_WRONLY|unix.O_TMPFILE, mode)
	nameless := err == nil
	if !nameless {
		if file, err = os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode); err != nil {
			return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
		}
	}
	if err = Export(ref, file); err == nil && nameless {
		err = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file.Fd()), unix.AT_FDCWD, draft, unix.AT_SYMLINK_FOLLOW)
	}
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
