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

// share is a shared directory that has covers in it. It is held by descriptors, since the host can rename
// its directory, and the sandbox can move a share that lies in its private space.
type share struct {
	view.Mount
	// places are the mounts through which a process can reach its files. The first is the share's own.
	places []place
	onHost int
	// hostPath is where the host has it now.
	hostPath string
	// isOverlay: the sandbox sees it through an overlay of lockrun's.
	isOverlay bool
}

// place is a directory of a share, on one mount. A pin that is made later leaves the mount beneath it to the
// processes that are in the directory already, so that one needs the covers too.
type place struct {
	fd int
	// prefix is the directory's path in the share, with a slash at its end, or "" for the top.
	prefix string
}

func planShare(plan *nsexec.Plan, top view.Mount) *share {
	s := &share{Mount: top, hostPath: top.Source}
	s.onHost, _ = unix.Open(top.Source, unix.O_PATH|unix.O_CLOEXEC, 0) // if it is gone, so is its mount
	plan.Doing("open", top.Dest)
	inside := plan.Open(top.Dest, unix.O_PATH).Result()
	plan.FetchFile(inside, func(fd int) error {
		s.places = []place{{fd: fd}}
		seen, err := statusOf(fd)
		host, _ := statusOf(s.onHost)
		s.isOverlay = seen.filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC && !seen.isSameFile(host)
		return err
	})
	plan.Close(inside)
	return s
}

// locate finds where the host has the share now, and forgets the places that the host has removed.
func (s *share) locate() {
	if name := nameOf(s.onHost); name != "" {
		s.hostPath = name
	}
	s.places = slices.DeleteFunc(s.places, func(p place) bool {
		if p.prefix == "" || nameOf(p.fd) != "" {
			return false
		}
		unix.Close(p.fd)
		return true
	})
}

// relative returns a host path's place in the share, or "" if it is not beneath it.
func (s *share) relative(hostPath string) string {
	if relative, found := strings.CutPrefix(hostPath, s.hostPath+"/"); found {
		return relative
	}
	return ""
}

func (s *share) close() {
	for _, p := range s.places {
		unix.Close(p.fd)
	}
	unix.Close(s.onHost)
}

// open returns a descriptor of what the sandbox has at a path of the share, which may be a link but leads through none.
func (p place) open(relative string) (int, error) {
	rest, inside := strings.CutPrefix(relative, p.prefix)
	if !inside {
		return -1, unix.ENOENT
	}
	return unix.Openat2(p.fd, rest, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// nameOf returns the path of an open file, or "" if it has none.
func nameOf(fd int) string {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Nlink == 0 {
		return ""
	}
	name, _ := os.Readlink(procfd.Path(fd))
	return name
}

// status is that of a file, and of the mount that it is on.
type status struct {
	unix.Statx_t
	filesystem unix.Statfs_t
}

func statusOf(fd int) (s status, err error) {
	err = errors.Join(unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_INO, &s.Statx_t), unix.Fstatfs(fd, &s.filesystem))
	return s, err
}

func (s *status) isMountPoint() bool { return s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

func (s *status) isReadOnly() bool { return s.filesystem.Flags&unix.ST_RDONLY != 0 }

func (s *status) isLink() bool { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

func (s *status) isSameFile(other status) bool {
	return s.Ino == other.Ino && s.Dev_major == other.Dev_major && s.Dev_minor == other.Dev_minor
}

// isMask reports whether it is what lockrun puts in a hidden path's place.
func (s *status) isMask() bool {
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
