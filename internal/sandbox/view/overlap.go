package view

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// region is the part of one of the host's filesystems that a --cow share shows.
type region struct {
	share        *Mount
	major, minor int
	// path is from the filesystem's own root, and so is the same through every bind mount.
	path string
}

// CheckOverlap refuses a view in which two --cow shares show one of the host's paths, since their changes
// could not both be applied. A write through a --write share is the host's own edit, and so at worst a conflict.
// table is the host's mounts.
func (v *View) CheckOverlap(table []*mountinfo.Info) error {
	var regions []region
	for i := range v.Mounts {
		if m := &v.Mounts[i]; m.Kind == Cow {
			regions = append(regions, regionOf(m, table))
		}
	}
	for _, outer := range regions {
		for _, inner := range regions {
			if outer.share != inner.share && v.showsPart(outer, inner) {
				return fmt.Errorf("%s and %s overlap on the host, so a change through one could undo a change through the other; "+
					"share the outer directory alone, or put the inner one at its own place in that", outer.option(), inner.option())
			}
		}
	}
	return nil
}

// showsPart reports whether the outer region holds the inner one, with no other mount over that place.
func (v *View) showsPart(outer, inner region) bool {
	return outer.major == inner.major && outer.minor == inner.minor && hostpath.Within(inner.path, outer.path) &&
		v.Covering(hostpath.Rebase(inner.path, outer.path, outer.share.Dest)) == outer.share
}

func regionOf(m *Mount, table []*mountinfo.Info) region {
	var holder *mountinfo.Info
	for _, info := range slices.Backward(table) { // of two at one place, the later is on top
		if hostpath.Within(m.Source, info.Mountpoint) && (holder == nil || len(info.Mountpoint) > len(holder.Mountpoint)) {
			holder = info
		}
	}
	if holder == nil { // in a chroot, the table lacks the mount of the root
		holder = &mountinfo.Info{Mountpoint: "/", Root: "/"}
	}
	return region{m, holder.Major, holder.Minor, hostpath.Rebase(m.Source, holder.Mountpoint, holder.Root)}
}

// option names the share as the command line does.
func (r region) option() string {
	if r.share.Dest == r.share.Source {
		return "--cow " + r.share.Source
	}
	return "--cow " + r.share.Source + ":" + r.share.Dest
}
