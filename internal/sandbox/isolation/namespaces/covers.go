package namespaces

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// placeholders returns, by each overlay's destination, the empty files and directories that its covers are mounted on.
func (s *sandbox) placeholders() map[string][]rootfs.Placeholder {
	placeholders := map[string][]rootfs.Placeholder{}
	// An overlay would leave out the mounts inside its share. Without a list of them, none is made.
	holdsMount := func(dir string) bool {
		mount, err := s.HostMounts.MountInside(dir)
		return err != nil || mount != ""
	}
	for _, c := range s.covers {
		for _, share := range c.Layered() {
			if share.Kind == view.Cow || placeholders[share.Dest] != nil || !holdsMount(share.Source) {
				placeholders[share.Dest] = append(placeholders[share.Dest], rootfs.Placeholder{Path: c.PathIn(share), IsDir: c.IsDir(), LinkTarget: c.LinkTarget})
			}
		}
	}
	if s.Policy.Rootfs != "" { // an image never changes
		for _, path := range slices.Compact(slices.Sorted(slices.Values(s.View.Masked))) {
			info, err := os.Lstat(s.Root.Dir + path)
			placeholders["/"] = append(placeholders["/"], rootfs.Placeholder{Path: path[1:], IsDir: err == nil && info.IsDir()})
		}
	}
	return placeholders
}

// barePlaceholders returns the hidden files that need no mount, since a placeholder in a read-only overlay hides them.
// A mount would keep the directories above it in use, and so stale once the host replaces one. If the kernel
// refuses the overlay, the watcher covers the file before the command starts.
func (s *sandbox) barePlaceholders(scratch *rootfs.Scratch) map[string]bool {
	bare := map[string]bool{}
	for _, c := range s.covers {
		if layered := c.Layered(); c.Kind == view.Hidden && !c.IsDir() && len(layered) > 0 && layered[0].Kind != view.Cow {
			bare[c.Dest] = scratch.Placeholders[layered[0].Dest] != nil
		}
	}
	return bare
}

// gitAcrossOverlays returns the variable that git needs to find its repository from a share inside an overlay.
func (s *sandbox) gitAcrossOverlays(scratch *rootfs.Scratch) []string {
	if len(s.covers) == 0 {
		return nil
	}
	for _, m := range s.View.Mounts {
		if m.Kind < view.Write || m.Kind == view.Hidden || !m.IsDir() {
			continue
		}
		if outer := s.View.Covering(filepath.Dir(m.Dest)); outer != nil && (outer.Kind == view.Cow || scratch.Placeholders[outer.Dest] != nil) {
			return []string{"GIT_DISCOVERY_ACROSS_FILESYSTEM=1"}
		}
	}
	return nil
}

// busyDirs returns [livehost.Mounts.BusyDirs].
func (s *sandbox) busyDirs(scratch *rootfs.Scratch, bare map[string]bool) (dirs []string) {
	if len(scratch.Placeholders) == 0 && !s.IsBox {
		return nil
	}
	for _, m := range s.View.Mounts {
		share := s.View.Covering(filepath.Dir(m.Dest))
		if share == nil || bare[m.Dest] || scratch.Placeholders[share.Dest] == nil && !scratch.Overlays[share.Dest].Refreshed {
			continue
		}
		for dir := filepath.Dir(m.Dest); dir != share.Dest; dir = filepath.Dir(dir) {
			dirs = append(dirs, share.Source+dir[len(share.Dest):])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}
