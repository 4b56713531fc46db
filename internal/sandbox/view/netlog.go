package view

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// addNetLog creates the file of --net-log, and makes it read-only wherever a share would let the command write to it.
func (b *builder) addNetLog() error {
	path := b.policy.NetLog
	if path == "" || b.policy.Explain {
		return nil
	}
	if isStream(path) {
		if b.settings.netLog = path; b.caller.Box {
			return errors.New("a box outlives its creator's streams; name a file")
		}
		return nil
	}
	dir, links, err := b.Resolve(filepath.Dir(path))
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(links, b.isWritableLink); i >= 0 {
		return fmt.Errorf("the command could replace the link %s; name the file by its real path", links[i].Path)
	}
	if slices.ContainsFunc(b.Mounts, func(m Mount) bool { return m.IsKept() && hostpath.Within(dir, m.Source) }) {
		return errors.New("it is in the directory of --home, where the command could change it")
	}
	b.settings.netLog = filepath.Join(dir, filepath.Base(path))
	if err := Pin(b.caller.Pinned, path, b.settings.netLog); err != nil {
		return err
	}
	file, err := b.OpenNetLog()
	if err != nil {
		return err
	}
	file.Close()
	b.ClearCache()
	b.mountWhereverShown(Read, b.settings.netLog, Mount.isWritable)
	return nil
}

func (b *builder) isWritableLink(link rootfs.Link) bool {
	return slices.ContainsFunc(b.Mounts, func(m Mount) bool { return (m.Kind == Write || m.IsKept()) && hostpath.Within(link.Path, m.Source) })
}

func isStream(path string) bool {
	return hostpath.WithinAny(path, "/proc", "/dev") && !hostpath.Within(path, "/dev/shm")
}

// OpenNetLog opens the file of --net-log for appending, or returns nil if there is none.
// An earlier sandbox may have left anything at its path, so only a file that has no other name is accepted.
func (v *View) OpenNetLog() (*os.File, error) {
	path := v.settings.netLog
	if path == "" {
		return nil, nil
	} else if isStream(path) {
		return procfd.TakeOutput(path)
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND | unix.O_NONBLOCK | unix.O_CLOEXEC, Mode: 0o666, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	errNotRegular := errors.New("it is not a regular file")
	switch {
	case errors.Is(err, unix.ELOOP):
		return nil, errors.New("it is a symbolic link; name the file itself")
	case errors.Is(err, unix.ENXIO):
		return nil, errNotRegular
	case err != nil:
		return nil, err
	}
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errNotRegular
	} else if err == nil && stat.Nlink > 1 {
		err = errors.New("it has another hard link, through which it could be changed")
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
