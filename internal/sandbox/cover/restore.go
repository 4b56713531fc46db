package cover

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// coveredPath is a cover, and what the watcher knows of it.
type coveredPath struct {
	view.Cover
	share *share
	// first is where the named path led at the start, and last where it led at the latest check.
	first, last resolution
	removed     bool
	// originalFD is open on the host's file at a hidden path, or is -1.
	originalFD int
}

// resolution is where a named path leads on the host.
type resolution struct {
	// real and links are relative to the share, and leave out what is not in it.
	real  string
	links []string
	// outside is the host's path, if it leads out of the share.
	outside string
}

func newCoveredPath(c view.Cover, s *share) *coveredPath {
	path := &coveredPath{Cover: c, share: s, originalFD: -1}
	path.first = path.resolve()
	return path
}

// hasPlaceholder reports whether the cover is mounted on a placeholder, and so cannot lapse.
func (p *coveredPath) hasPlaceholder() bool {
	return p.share.isOverlay && len(p.Layered()) == len(p.Shares)
}

// standInAt returns the link to mount at a path of the share, or "".
func (p *coveredPath) standInAt(relative string) string {
	if relative != p.PathIn(p.Top()) {
		return ""
	}
	return p.StandIn
}

func (p *coveredPath) resolve() (found resolution) {
	named := p.Named
	if hostpath.Within(named, p.share.Source) {
		named = p.share.hostPath + named[len(p.share.Source):]
	}
	real, links := hostpath.Trace(named)
	if found.real = p.share.relative(real); found.real == "" {
		found.outside = real
	}
	for _, link := range links {
		if relative := p.share.relative(link); relative != "" {
			found.links = append(found.links, relative)
		}
	}
	return found
}

// keepCovered covers the path and whatever it now leads to, and reports any lapse. It returns an error if
// a directory on the way cannot be searched, so that it cannot tell whether they are covered.
func (w *Watcher) keepCovered(path *coveredPath, found resolution) (unknown error) {
	coveredName := path.PathIn(path.Top())
	var lapsed bool
	var failure error
	ensure := func(relative string, kind view.Kind, coverLinks, isLapse bool) (absent bool) {
		restored, err := w.cover(path.share, relative, kind, coverLinks, path.standInAt(relative))
		if lapsed = lapsed || restored && isLapse; restored && isLapse {
			failure = cmp.Or(failure, err)
		} else if !restored && !isAbsent(err) {
			unknown = cmp.Or(unknown, err)
		}
		return !restored && isAbsent(err)
	}
	absent := path.LinkTarget == "" && ensure(coveredName, path.Kind, false, true)
	switch {
	case found.real != "" && (found.real != coveredName || path.LinkTarget != ""):
		if path.hasPlaceholder() && found.real != path.last.real {
			w.Refresh(true)
		}
		ensure(found.real, path.Kind, false, !path.hasPlaceholder())
	case found.outside != "" && found.outside != path.first.outside && len(found.links) > 0 && !path.hasPlaceholder():
		ensure(found.links[0], view.Hidden, true, true) // it may lead into another share
	}
	var pinnedLinks []string
	// Replacing a link to a hidden file reveals nothing now, but a pattern would no longer find the file in the next run.
	if path.Kind != view.Hidden || path.ByPattern {
		pinnedLinks = found.links
	}
	if path.Shares[0].Kind == view.Write && (lapsed || len(pinnedLinks) > 0) {
		failure = cmp.Or(failure, w.pin(path.share, found.real, pinnedLinks))
	}

	leadsNowhere := found.real == "" && found.outside == ""
	removed := !path.hasPlaceholder() && leadsNowhere && (absent || path.LinkTarget != "" && !slices.Contains(found.links, coveredName))
	if lapsed || failure != nil {
		w.report(Lapse{Cover: path.Cover, Err: failure})
	} else if removed && !path.removed {
		w.report(Lapse{Cover: path.Cover, Removed: true})
	}
	path.last, path.removed = found, removed
	return unknown
}

// cover mounts a cover on a path, in each of the share's mounts that lacks one. If tried is false,
// the error comes from opening the path, and not from mounting.
func (w *Watcher) cover(s *share, relative string, kind view.Kind, coverLinks bool, standIn string) (tried bool, err error) {
	for i, mountedDir := range s.mountedDirs {
		fd, openErr := mountedDir.open(relative)
		if openErr != nil {
			if i == 0 {
				return false, openErr
			}
			continue
		}
		if found, statErr := statFile(fd); statErr == nil && (coverLinks || !found.isLink()) && !s.isCovered(found, relative, kind) {
			add := rootfs.Protect
			if kind == view.Hidden {
				add = rootfs.Hide
			} else if standIn != "" && found.Mode&unix.S_IFMT == unix.S_IFREG {
				add = func(plan *nsexec.Plan, target nsexec.Slot) { rootfs.BindLink(plan, standIn, target) }
			}
			tried, err = true, cmp.Or(err, w.mountOver(fd, s.Dest+"/"+relative, add))
		}
		unix.Close(fd)
	}
	return tried, err
}

// isCovered goes by what the sandbox sees at the path, and not by a mount's id, which changes when it is restored.
func (s *share) isCovered(found fileStatus, relative string, kind view.Kind) bool {
	if kind == view.Hidden || found.isReadOnly() {
		return kind != view.Hidden || found.isMask()
	}
	var host fileStatus
	err := unix.Statx(s.hostFD, relative, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO, &host.Statx_t)
	return kind == view.Cow && found.isMountPoint() && err == nil && !found.isSameFile(host)
}

// pin makes a mount point of each link and directory on the way to a path, so that the sandbox cannot replace them.
func (w *Watcher) pin(s *share, real string, links []string) error {
	entries := append(slices.Clone(links), parents(real)...)
	for _, link := range links {
		entries = append(entries, parents(link)...)
	}
	for _, entry := range entries {
		fd, err := s.mountedDirs[0].open(entry)
		if err != nil {
			continue
		}
		pinned, err := statFile(fd)
		if err == nil && !pinned.isMountPoint() && !pinned.isReadOnly() && !s.wasPinned(entry, pinned) {
			if err = w.mountOver(fd, s.Dest+"/"+entry, rootfs.Pin); err == nil && !pinned.isLink() {
				s.mountedDirs = append(s.mountedDirs, mountedDir{fd: fd, prefix: entry + "/"})
				continue
			}
		}
		if unix.Close(fd); err != nil {
			return err
		}
	}
	return nil
}

func (w *Watcher) mountOver(fd int, name string, add func(*nsexec.Plan, nsexec.Slot)) error {
	err := w.Namespace.Change(func(plan *nsexec.Plan) {
		plan.Doing("mount on", name)
		add(plan, plan.Lend(fd))
	})
	if errors.Is(err, unix.ENOENT) || err != nil && currentPath(fd) == "" { // it was replaced again, and the next event is on its way
		return nil
	}
	return err
}

// hideRenamed hides a hidden file under the new name that the host has given it, as an editor does for its backup.
// A placeholder stays at the old name, and a mount does not follow its file out of a pinned directory.
func (w *Watcher) hideRenamed(path *coveredPath) {
	if path.Kind != view.Hidden || path.LinkTarget != "" {
		return
	}
	coveredName, now := path.PathIn(path.Top()), path.share.relative(currentPath(path.originalFD))
	if now == coveredName {
		return
	}
	if now != "" {
		w.Refresh(true)
		_, _ = w.cover(path.share, now, view.Hidden, false, "") // only the path that the user named is guaranteed
	}
	if fd, err := (mountedDir{fd: path.share.hostFD}).open(coveredName); err == nil {
		unix.Close(path.originalFD)
		path.originalFD = fd
	}
}
