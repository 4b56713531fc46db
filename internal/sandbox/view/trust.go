package view

import (
	"slices"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// mayBePlantedLink reports whether one of the links to real leads out of a share, where an earlier sandbox could have put it.
func (b *builder) mayBePlantedLink(links []rootfs.Link, real string) bool {
	return slices.ContainsFunc(b.Mounts, func(m Mount) bool { return leaves(m, links, real) })
}

// leavesProject is mayBePlantedLink for shares that are narrower than HOME and ~/.local, whose links the caller
// relies on to find programs.
func (b *builder) leavesProject(links []rootfs.Link, real string) bool {
	return slices.ContainsFunc(b.Mounts, func(m Mount) bool {
		return leaves(m, links, real) && !hostpath.Within(b.hostHome+"/.local/bin", m.Source) && m.Source != b.hostHome+"/bin"
	})
}

func leaves(m Mount, links []rootfs.Link, real string) bool {
	return m.Kind >= Cwd && !hostpath.Within(real, m.Source) &&
		slices.ContainsFunc(links, func(link rootfs.Link) bool { return hostpath.Within(link.Path, m.Source) })
}

// inShare reports whether a path without links is in a tree that an earlier sandbox may have written.
func (b *builder) inShare(real string) bool {
	return slices.ContainsFunc(b.Mounts, func(m Mount) bool { return m.Kind >= Cwd && hostpath.Within(real, m.Source) })
}

// inSharedDir is like inShare, except that it is false for a file that is shared by itself and read-only.
func (b *builder) inSharedDir(real string) bool {
	return slices.ContainsFunc(b.Mounts, func(m Mount) bool {
		return m.Kind >= Cwd && hostpath.Within(real, m.Source) && (m.IsDir() || m.isWritable())
	})
}
