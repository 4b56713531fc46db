package rootfs

import (
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// A path with symbolic links can lead to one place before a mount and to another after it. Links in a sandbox's
// root could use that to redirect a Landlock rule, or a mount that restricts part of a share. So each destination
// is verified to lead to its own mount: before anything is mounted beneath it, and again after the last mount.

// mayHaveHostileLinks reports whether a sandbox's destinations lie in files that it, or an image, has made.
func (b *Builder) mayHaveHostileLinks() bool {
	scratch := b.Options.Scratch
	if scratch == nil {
		return false
	}
	_, layered := scratch.Overlays["/"]
	return layered || scratch.Instance || scratch.HasKeptDirs
}

// recordMount records the tree that is now mounted at a destination.
func (b *Builder) recordMount(destination string, tree nsexec.Slot) {
	if !b.mayHaveHostileLinks() {
		return
	}
	if b.mountIDs == nil {
		b.mountIDs = map[string]nsexec.Slot{}
	}
	if _, isMountedAgain := b.mountIDs[destination]; isMountedAgain { // what was mounted beneath is now out of sight
		maps.DeleteFunc(b.mountIDs, func(other string, _ nsexec.Slot) bool { return within(other, destination) })
	}
	b.mountIDs[destination] = b.plan.Keep(b.plan.MountID(tree))
}

// verifyEnclosingMount verifies the nearest mount that contains a destination.
func (b *Builder) verifyEnclosingMount(destination string) {
	for dir := path.Dir(cleanInside(destination)); len(b.mountIDs) > 0 && dir != "/"; dir = path.Dir(dir) {
		if _, recorded := b.mountIDs[dir]; recorded {
			b.verifyMount(dir)
			return
		}
	}
}

func (b *Builder) verifyMounts() {
	for _, destination := range slices.Sorted(maps.Keys(b.mountIDs)) {
		b.verifyMount(destination)
	}
}

func (b *Builder) verifyMount(destination string) {
	p := b.plan
	p.Doing("mount on", destination, "(a link leads that path away from its mount)")
	found := b.openExisting(destination).Result()
	p.CheckEqual(p.MountID(found), b.mountIDs[destination], unix.EPERM)
	p.Close(found)
}
