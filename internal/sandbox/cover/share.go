package cover

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// share is a shared directory that has covers in it. The watcher reaches it by descriptors, since the host can
// rename the directory, and the sandbox can move a share that lies in its private space.
type share struct {
	view.Mount
	// mountedDirs are the mounts through which a process can reach the share's files. The first is the share's own.
	mountedDirs []mountedDir
	hostFD      int
	// hostPath is the directory's current path on the host.
	hostPath string
	// isOverlay is true if the sandbox sees the share through one of lockrun's overlays.
	isOverlay bool
	// pinnedDirs has the directories that were pinned at the start, by their paths then. Each is kept open, so that no new one gets its number.
	pinnedDirs map[string]int
}

// mountedDir is a directory of a share, as seen through one mount. When the watcher pins a directory, processes
// that are already in it stay on the mount beneath the pin, so that mount needs the covers too.
type mountedDir struct {
	fd int
	// prefix is the directory's path in the share, with a slash at its end, or "" for the top.
	prefix string
}

func planShare(plan *nsexec.Plan, top view.Mount) *share {
	s := &share{Mount: top, hostPath: top.Source, pinnedDirs: map[string]int{}}
	s.hostFD, _ = unix.Open(top.Source, unix.O_PATH|unix.O_CLOEXEC, 0) // if it is gone, so is its mount
	plan.Doing("open", top.Dest)
	inside := plan.Open(top.Dest, unix.O_PATH).Result()
	plan.FetchFile(inside, func(fd int) error {
		s.mountedDirs = []mountedDir{{fd: fd}}
		seen, err := statFile(fd)
		host, _ := statFile(s.hostFD)
		s.isOverlay = seen.filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC && !seen.isSameFile(host)
		return err
	})
	plan.Close(inside)
	return s
}

func (s *share) notePins(c view.Cover) {
	for _, m := range c.Shares {
		if _, known := s.pinnedDirs[m.Source]; m.IsPin && !known {
			s.pinnedDirs[m.Source], _ = unix.Open(m.Source, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		}
	}
}

// wasPinned reports whether the directory at a path of the share has had a pin from the start. Those pins are out of sight.
func (s *share) wasPinned(relative string, dir fileStatus) bool {
	fd, known := s.pinnedDirs[s.Source+"/"+relative]
	if !known {
		return false
	}
	first, err := statFile(fd)
	return err == nil && first.isSameFile(dir)
}

// followHostChanges updates hostPath, and forgets the directories that the host has removed.
func (s *share) followHostChanges() {
	if name := currentPath(s.hostFD); name != "" {
		s.hostPath = name
	}
	s.mountedDirs = slices.DeleteFunc(s.mountedDirs, func(p mountedDir) bool {
		if p.prefix == "" || currentPath(p.fd) != "" {
			return false
		}
		unix.Close(p.fd)
		return true
	})
}

// relative returns a host path relative to the share, or "" if it is not beneath the share.
func (s *share) relative(hostPath string) string {
	if relative, found := strings.CutPrefix(hostPath, s.hostPath+"/"); found {
		return relative
	}
	return ""
}

func (s *share) close() {
	for _, p := range s.mountedDirs {
		unix.Close(p.fd)
	}
	for _, fd := range s.pinnedDirs {
		unix.Close(fd)
	}
	unix.Close(s.hostFD)
}

// open opens what the sandbox sees at a path of the share. It follows no link, but may open one.
func (p mountedDir) open(relative string) (int, error) {
	rest, inside := strings.CutPrefix(relative, p.prefix)
	if !inside {
		return -1, unix.ENOENT
	}
	return unix.Openat2(p.fd, rest, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// currentPath returns the path of an open file, or "" if it has none.
func currentPath(fd int) string {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Nlink == 0 {
		return ""
	}
	name, _ := os.Readlink(procfd.Path(fd))
	return name
}

// fileStatus describes a file and the mount that it is on.
type fileStatus struct {
	unix.Statx_t
	filesystem unix.Statfs_t
}

func statFile(fd int) (s fileStatus, err error) {
	err = errors.Join(unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_INO, &s.Statx_t), unix.Fstatfs(fd, &s.filesystem))
	return s, err
}

func (s *fileStatus) isMountPoint() bool { return s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

func (s *fileStatus) isReadOnly() bool { return s.filesystem.Flags&unix.ST_RDONLY != 0 }

func (s *fileStatus) isLink() bool { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

func (s *fileStatus) isSameFile(other fileStatus) bool {
	return s.Ino == other.Ino && s.Dev_major == other.Dev_major && s.Dev_minor == other.Dev_minor
}

// isMask reports whether the file is one that lockrun puts in the place of a hidden path.
func (s *fileStatus) isMask() bool {
	switch s.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return s.isMountPoint() && s.isReadOnly() && s.filesystem.Type == unix.TMPFS_MAGIC && s.Mode&0o666 == 0
	case unix.S_IFCHR:
		return s.isMountPoint() && s.filesystem.Flags&unix.ST_NODEV != 0
	case unix.S_IFSOCK:
		return s.isReadOnly() && s.filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC && s.Mode&0o777 == 0
	}
	return false
}
