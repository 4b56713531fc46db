package view

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"
)

// region is a part of one of the host's filesystems, which the sandbox can change through a share.
type region struct {
	share        *Mount
	major, minor int
	// path is from the filesystem's own root, and so is the same through every bind mount.
	path string
	// inside is where the sandbox sees it.
	inside string
}

// CheckOverlap refuses a view in which the sandbox could change one of the host's paths both through a
// --cow share and through another writable one. The two sets of changes could not both be kept.
// table is the host's mounts.
func (v *View) CheckOverlap(table []*mountinfo.Info) error {
	var regions []region
	for i := range v.Mounts {
		if m := &v.Mounts[i]; m.isWritable() {
			regions = append(regions, regionsOf(m, table)...)
		}
	}
	for _, cow := range regions {
		if cow.share.Kind != Cow {
			continue
		}
		for _, other := range regions {
			if other.share != cow.share && (v.showsPart(cow, other) || v.showsPart(other, cow)) {
				return fmt.Errorf("%s and %s overlap on the host, so a change through one could undo a change through the other; "+
					"share the outer directory alone, or put the inner one at its own place in that", cow.share.option(), other.share.option())
			}
		}
	}
	return nil
}

// showsPart reports whether the outer region holds the inner one, with no other mount over that place.
func (v *View) showsPart(outer, inner region) bool {
	return outer.major == inner.major && outer.minor == inner.minor && Within(inner.path, outer.path) &&
		v.Covering(rebase(inner.path, outer.path, outer.inside)) == outer.share
}

// regionsOf returns one for the share's source, and one for each mount beneath that.
func regionsOf(m *Mount, table []*mountinfo.Info) (regions []region) {
	var holder *mountinfo.Info
	for _, info := range slices.Backward(table) { // of two at one place, the later is on top
		switch {
		case Within(m.Source, info.Mountpoint):
			if holder == nil || len(info.Mountpoint) > len(holder.Mountpoint) {
				holder = info
			}
		case Within(info.Mountpoint, m.Source):
			regions = append(regions, region{m, info.Major, info.Minor, info.Root, rebase(info.Mountpoint, m.Source, m.Dest)})
		}
	}
	if holder == nil { // in a chroot, the table lacks the mount of the root
		holder = &mountinfo.Info{Mountpoint: "/", Root: "/"}
	}
	return append(regions, region{m, holder.Major, holder.Minor, rebase(m.Source, holder.Mountpoint, holder.Root), m.Dest})
}

// option names a writable share as the command line does.
func (m Mount) option() string {
	text := "--write " + m.Source
	if m.Kind == Cow {
		text = "--cow " + m.Source
	}
	if m.Dest != m.Source {
		text += ":" + m.Dest
	}
	return text
}
