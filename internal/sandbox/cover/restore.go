package cover

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sandbox/view/hostpath"
)

// coveredPath is a cover, and what the watcher knows of it.
type coveredPath struct {
	view.Cover
	share *share
	// first is where the named path led at the start, and last where it led at the latest check.
	first, last resolution
	removed     bool
	// original is a descriptor of the host's file at a hidden path, or -1.
	original int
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
	path := &coveredPath{Cover: c, share: s, original: -1}
	path.first = path.resolve()
	return path
}

// isHeld reports whether a placeholder holds the path, so that its cover cannot lapse.
func (p *coveredPath) isHeld() bool { return p.share.isOverlay && len(p.Layered()) == len(p.Shares) }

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

// keepCovered covers the path and whatever it has come to lead to. An error means that a closed
// directory on the way keeps it from telling whether they are covered.
func (w *Watcher) keepCovered(path *coveredPath, found resolution) (unknown error) {
	own := path.PathIn(path.Top())
	var lapsed bool
	var failure error
	keep := func(relative string, kind view.Kind, evenALink, promised bool) (absent bool) {
		restored, err := w.cover(path.share, relative, kind, evenALink)
		if lapsed = lapsed || restored && promised; restored && promised {
			failure = cmp.Or(failure, err)
		} else if !restored && !isAbsent(err) {
			unknown = cmp.Or(unknown, err)
		}
		return !restored && isAbsent(err)
	}
	absent := path.LinkTarget == "" && keep(own, path.Kind, false, true)
	switch {
	case found.real != "" && (found.real != own || path.LinkTarget != ""):
		if path.isHeld() && found.real != path.last.real {
			w.Refresh(true)
		}
		keep(found.real, path.Kind, false, !path.isHeld())
	case found.outside != "" && found.outside != path.first.outside && len(found.links) > 0 && !path.isHeld():
		keep(found.links[0], view.Hidden, true, true) // it may lead into another share
	}
	var pinnedLinks []string
	if path.Kind != view.Hidden { // replacing a link to a hidden file reveals nothing
		pinnedLinks = found.links
	}
	if path.Shares[0].Kind == view.Write && (lapsed || len(pinnedLinks) > 0) {
		failure = cmp.Or(failure, w.pin(path.share, found.real, pinnedLinks))
	}

	leadsNowhere := found.real == "" && found.outside == ""
	removed := !path.isHeld() && leadsNowhere && (absent || path.LinkTarget != "" && !slices.Contains(found.links, own))
	if lapsed || failure != nil {
		w.report(Lapse{Cover: path.Cover, Err: failure})
	} else if removed && !path.removed {
		w.report(Lapse{Cover: path.Cover, Removed: true})
	}
	path.last, path.removed = found, removed
	return unknown
}

// cover covers a path in each of a share's places that lacks it. Unless it tried to, an error is from looking.
func (w *Watcher) cover(s *share, relative string, kind view.Kind, evenALink bool) (tried bool, err error) {
	for i, place := range s.places {
		fd, openErr := place.open(relative)
		if openErr != nil {
			if i == 0 {
				return false, openErr
			}
			continue
		}
		if found, statErr := statusOf(fd); statErr == nil && (evenALink || !found.isLink()) && !s.isCovered(found, relative, kind) {
			add := rootfs.Protect
			if kind == view.Hidden {
				add = rootfs.Hide
			}
			tried, err = true, cmp.Or(err, w.mountOn(fd, s.Dest+"/"+relative, add))
		}
		unix.Close(fd)
	}
	return tried, err
}

// isCovered judges by what the sandbox finds at the path, since a restored mount is not the first one.
func (s *share) isCovered(found status, relative string, kind view.Kind) bool {
	if kind == view.Hidden || found.isReadOnly() {
		return kind != view.Hidden || found.isMask()
	}
	var host status
	err := unix.Statx(s.onHost, relative, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO, &host.Statx_t)
	return kind == view.Cow && found.isMountPoint() && err == nil && !found.isSameFile(host)
}

// pin makes a mount of each link and directory on the way to a path, so that the sandbox cannot put its own in their place.
func (w *Watcher) pin(s *share, real string, links []string) error {
	entries := append(slices.Clone(links), parents(real)...)
	for _, link := range links {
		entries = append(entries, parents(link)...)
	}
	for _, entry := range entries {
		fd, err := s.places[0].open(entry)
		if err != nil {
			continue
		}
		pinned, err := statusOf(fd)
		if err == nil && !pinned.isMountPoint() && !pinned.isReadOnly() {
			if err = w.mountOn(fd, s.Dest+"/"+entry, rootfs.Pin); err == nil && !pinned.isLink() {
				s.places = append(s.places, place{fd: fd, prefix: entry + "/"})
				continue
			}
		}
		if unix.Close(fd); err != nil {
			return err
		}
	}
	return nil
}

func (w *Watcher) mountOn(fd int, name string, add func(*nsexec.Plan, nsexec.Slot)) error {
	err := w.Namespace.Change(func(plan *nsexec.Plan) {
		plan.Doing("mount on", name)
		add(plan, plan.Lend(fd))
	})
	if errors.Is(err, unix.ENOENT) || err != nil && nameOf(fd) == "" { // it was replaced again, and the next event is on its way
		return nil
	}
	return err
}

// followRename hides a hidden file under the name that the host has moved it to, as an editor does for its
// backup. A placeholder stays at the old name, and a mount does not follow its file out of a pinned directory.
func (w *Watcher) followRename(path *coveredPath) {
	if path.Kind != view.Hidden || path.LinkTarget != "" {
		return
	}
	own, now := path.PathIn(path.Top()), path.share.relative(nameOf(path.original))
	if now == own {
		return
	}
	if now != "" {
		w.Refresh(true)
		_, _ = w.cover(path.share, now, view.Hidden, false) // only the named path is promised
	}
	if fd, err := (place{fd: path.share.onHost}).open(own); err == nil {
		unix.Close(path.original)
		path.original = fd
	}
}
