package rootfs

import (
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// A path with links can lead to one place before a mount and to another after it. A sandbox's root
// could so send what narrows a share, or a Landlock rule, somewhere else. So each destination must
// lead to its own mount when something is mounted beneath it, and in the end.

// mayHaveHostileLinks reports whether a sandbox's destinations lie in files that it, or an image, has made.
func (b *Builder) mayHaveHostileLinks() bool {
	scratch := b.Options.Scratch
	if scratch == nil {
		return false
	}
	_, layered := scratch.Overlays["/"]
	return layered || scratch.Instance
}

// notePlace records the tree that is now mounted at a destination.
func (b *Builder) notePlace(destination string, tree nsexec.Slot) {
	if !b.mayHaveHostileLinks() {
		return
	}
	if b.placed == nil {
		b.placed = map[string]nsexec.Slot{}
	}
	b.placed[destination] = b.plan.Keep(b.plan.MountID(tree))
}

// checkPlaceAround checks the nearest mount that holds a destination.
func (b *Builder) checkPlaceAround(destination string) {
	for dir := path.Dir(cleanInside(destination)); len(b.placed) > 0 && dir != "/"; dir = path.Dir(dir) {
		if _, placed := b.placed[dir]; placed {
			b.checkPlace(dir)
			return
		}
	}
}

func (b *Builder) checkPlaces() {
	for _, destination := range slices.Sorted(maps.Keys(b.placed)) {
		b.checkPlace(destination)
	}
}

func (b *Builder) checkPlace(destination string) {
	p := b.plan
	p.Doing("mount on", destination, "(a link leads that path away from its mount)")
	found := p.OpenIn(b.root, destination, nsexec.CreateNothing, 0).Result()
	p.CheckEqual(p.MountID(found), b.placed[destination], unix.EPERM)
	p.Close(found)
}
