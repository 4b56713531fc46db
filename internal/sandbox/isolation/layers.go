package isolation

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// CgroupMountPoint is where a sandbox with mounts sees its limits.
const CgroupMountPoint = "/sys/fs/cgroup"

// Lowers returns the host's directories that get a private layer over them.
func (s *Setup) Lowers() (dirs []string) {
	if s.Policy.Rootfs != "" {
		dirs = append(dirs, s.Root.Dir)
	}
	for _, share := range s.Policy.Cow {
		if dir, err := filepath.EvalSymlinks(share.Source); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// CheckLowers refuses a directory that an overlay or a copy would not show whole.
func (s *Setup) CheckLowers() error {
	lowers := s.Lowers()
	for _, lower := range lowers {
		if s.Store.Dir != "" && hostpath.Within(s.Store.Dir, lower) {
			return fmt.Errorf("%s can have no private layer: that would be kept inside it, in %s; set LOCKRUN_HOME and TMPDIR to places outside it", lower, s.Store.Dir)
		}
		if mount, err := s.HostMounts.MountInside(lower); err != nil {
			return err
		} else if mount != "" {
			return fmt.Errorf("%s can have no private layer: %s is a mount inside it; share the directories beside that mount, or unmount it", lower, mount)
		}
	}
	if s.IsBox { // it was checked when it was made
		return nil
	}
	return s.CheckOverlap()
}

// CheckOverlap refuses --cow shares that hold the same files.
func (s *Setup) CheckOverlap() error {
	if len(s.Policy.Cow) == 0 {
		return nil
	}
	mounts, err := s.HostMounts.Mounts()
	return cmp.Or(err, s.View.CheckOverlap(mounts))
}

// CopyCowShares gives each --cow share its copy in the store, in place of an overlay.
func (s *Setup) CopyCowShares() error {
	for _, m := range s.View.Mounts {
		if m.Kind != view.Cow {
			continue
		}
		for _, inner := range s.View.Mounts {
			if inner.Kind >= view.Write && !inner.Protected && inner.Dest != m.Dest && hostpath.Within(inner.Dest, m.Dest) {
				return Unsupported(fmt.Errorf("sharing or hiding %s inside the --cow directory %s needs overlayfs", inner.Dest, m.Source))
			}
		}
		if err := s.Store.CopyShare(m, s.ProtectedBeneath(m.Dest)); err != nil {
			return fmt.Errorf("--cow %s: copy it: %w", m.Source, err)
		}
	}
	if len(s.Policy.Cow) > 0 {
		s.Store.ExemptCopies()
	}
	return nil
}

// ProtectedBeneath returns lockrun's own directories inside a share, relative to it.
func (s *Setup) ProtectedBeneath(dir string) []string {
	var paths []string
	for _, m := range s.View.Mounts {
		if m.Protected {
			paths = append(paths, m.Dest)
		}
	}
	return store.Beneath(dir, paths)
}

// ListLayers lists the sandbox's layers. ownFiles are the paths inside at which the isolation has put files.
func (s *Setup) ListLayers(ownFiles ...string) (layers []store.Layer) {
	covered := append(ownFiles, "/proc", "/dev", CgroupMountPoint)
	for _, m := range s.View.Mounts {
		covered = append(covered, m.Dest)
		switch {
		case m.Kind == view.Cow:
			layers = append(layers, s.Store.CowLayer(m))
		case m.Kind == view.Private && m.Name != "" && s.IsBox:
			layers = append(layers, store.Layer{Inside: m.Dest, Path: store.PrivateLayer(m.Name)})
		}
	}
	if s.Root != nil {
		layers = append(layers, store.Layer{Inside: "/", Path: store.RootLayer})
	}
	for _, link := range s.View.Links {
		covered = append(covered, link.Path)
	}
	made := []string{s.View.Workdir}
	for _, dir := range s.View.Dirs {
		made = append(made, dir.Dest)
	}
	for i, layer := range layers {
		if layers[i].Covered = store.Beneath(layer.Inside, covered); layer.Host == "" {
			layers[i].Made = store.Beneath(layer.Inside, made)
		}
	}
	return layers
}
