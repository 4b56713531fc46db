package cover

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/view"
)

// maxAttempts allows for a path that changes its type while it is being covered.
const maxAttempts = 5

// coveredPath is a cover, and what the watcher knows of it.
type coveredPath struct {
	view.Cover
	removed bool
	// original is a descriptor of the host's file at a hidden path, or -1.
	original int
}

// keepCovered returns false if a closed directory on the way keeps it from telling whether the path is covered.
func (w *Watcher) keepCovered(path *coveredPath, share int) (known bool) {
	relative := path.PathIn(path.Top())
	covered, err := isCovered(path.Cover, share, relative)
	wasRemoved := path.removed
	switch path.removed = isAbsent(err); {
	case path.removed:
		// In an overlay, only the sandbox itself can remove a link's placeholder.
		if !wasRemoved && path.LinkTarget == "" {
			w.report(Lapse{Cover: path.Cover, Removed: true})
		}
	case err != nil:
		return false
	case !covered && (path.LinkTarget == "" || path.hostReplacedLink()):
		w.report(Lapse{Cover: path.Cover, Err: w.restore(path.Cover, share, relative)})
	}
	return true
}

// hostReplacedLink tells the host's change from the sandbox's own in a copy-on-write share.
func (p *coveredPath) hostReplacedLink() bool {
	target, _ := os.Readlink(p.Source)
	return target != p.LinkTarget
}

func (w *Watcher) restore(c view.Cover, share int, relative string) (err error) {
	for range maxAttempts {
		err = w.Namespace.Change(func(plan *nsexec.Plan) {
			plan.Doing("cover", c.Dest)
			top := plan.Lend(share)
			rootfs.Cover(plan, top, relative, c.Kind == view.Hidden)
			// Pins come last, so that a process which is already inside one of the directories meets the cover too.
			for dir := filepath.Dir(relative); dir != "." && c.Shares[0].Kind == view.Write; dir = filepath.Dir(dir) {
				if stat, err := statIn(share, dir); err == nil && !stat.isMountPoint() {
					rootfs.Pin(plan, top, dir)
				}
			}
		})
		if err == nil || errors.Is(err, unix.ENOENT) { // it was replaced again, and the next event is on its way
			return nil
		}
	}
	return err
}

// followRename hides a hidden file under the name that the host has moved it to, as an editor does for its backup.
// A mount follows by itself, but a placeholder stays at the old name.
func (w *Watcher) followRename(path *coveredPath, share int) {
	if path.Kind != view.Hidden || path.LinkTarget != "" || len(path.Layered()) == 0 {
		return
	}
	name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(path.original))
	if name == path.Source {
		return
	}
	var stat unix.Stat_t
	if relative, shared := strings.CutPrefix(name, path.Top().Source+"/"); shared && unix.Fstat(path.original, &stat) == nil && stat.Nlink > 0 {
		w.Refresh()
		if covered, err := isCovered(path.Cover, share, relative); err == nil && !covered {
			_ = w.restore(path.Cover, share, relative) // only the named path is promised
		}
	}
	if fd, err := unix.Open(path.Source, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		unix.Close(path.original)
		path.original = fd
	}
}

// isCovered judges by what the sandbox finds at the path, since a restored mount is not the first one.
func isCovered(c view.Cover, share int, relative string) (bool, error) {
	found, err := statIn(share, relative)
	readOnly := found.filesystem.Flags&unix.ST_RDONLY != 0
	switch kind := found.Mode & unix.S_IFMT; {
	case c.Kind == view.Cow:
		return readOnly || found.isMountPoint() && found.filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC, err
	case c.Kind == view.Read:
		return readOnly, err
	case kind == unix.S_IFLNK:
		return c.LinkTarget != "" && found.linkTarget == c.LinkTarget, err
	case kind == unix.S_IFDIR:
		return found.isMountPoint() && readOnly && found.filesystem.Type == unix.TMPFS_MAGIC && found.Mode&0o666 == 0, err
	default:
		return found.isMountPoint() && kind == unix.S_IFCHR && found.filesystem.Flags&unix.ST_NODEV != 0, err
	}
}

// status is what the sandbox finds at a path.
type status struct {
	unix.Statx_t
	filesystem unix.Statfs_t
	linkTarget string
}

func (s *status) isMountPoint() bool { return s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

func statIn(share int, relative string) (found status, err error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(share, relative, &how)
	if err != nil {
		return found, err
	}
	defer unix.Close(fd)
	err = errors.Join(unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MODE, &found.Statx_t), unix.Fstatfs(fd, &found.filesystem))
	if found.Mode&unix.S_IFMT == unix.S_IFLNK {
		target := make([]byte, unix.PathMax)
		size, _ := unix.Readlinkat(fd, "", target)
		found.linkTarget = string(target[:max(size, 0)])
	}
	return found, err
}
