package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// lowers returns the host's directories that get a layer over them.
func (s *sandbox) lowers() (dirs []string) {
	if s.policy.Rootfs != "" {
		dirs = append(dirs, s.root.dir)
	}
	for _, share := range s.policy.Cow {
		if dir, err := filepath.EvalSymlinks(share.Source); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// checkLowers refuses a directory that an overlay or a copy would not show whole.
func (s *sandbox) checkLowers() error {
	lowers := s.lowers()
	if len(lowers) == 0 {
		return nil
	}
	mounts, err := mountinfo.GetMounts(nil)
	if !s.store.lasting { // a box was checked when it was made
		err = cmp.Or(err, s.view.CheckOverlap(mounts))
	}
	for _, lower := range lowers {
		if s.store.dir != "" && view.Within(s.store.dir, lower) {
			return fmt.Errorf("%s can have no private layer: that would be kept inside it, in %s; set LOCKRUN_HOME and TMPDIR to places outside it", lower, s.store.dir)
		}
		for _, mount := range mounts {
			if mount.Mountpoint != lower && view.Within(mount.Mountpoint, lower) {
				return fmt.Errorf("%s can have no private layer: %s is a mount inside it; share the directories beside that mount, or unmount it", lower, mount.Mountpoint)
			}
		}
	}
	return err
}

// checkOverlap is for a box that is about to be made.
func (s *sandbox) checkOverlap() error {
	if len(s.policy.Cow) == 0 {
		return nil
	}
	mounts, err := mountinfo.GetMounts(nil)
	return cmp.Or(err, s.view.CheckOverlap(mounts))
}

// copyShares gives each --cow share that has none its copy.
func (s *sandbox) copyShares() error {
	for _, m := range s.view.Mounts {
		if m.Kind != view.Cow {
			continue
		}
		for _, inner := range s.view.Mounts {
			if inner.Kind >= view.Write && !inner.Protected && inner.Dest != m.Dest && view.Within(inner.Dest, m.Dest) {
				return refusal("sharing or hiding " + inner.Dest + " inside the --cow directory " + m.Source + " needs overlayfs")
			}
		}
		layer := s.cowLayer(m)
		dest, manifest := s.store.dir+"/"+layer.Path, s.store.dir+"/"+layer.Manifest
		if unix.Access(manifest, unix.F_OK) == nil {
			continue
		}
		// The manifest takes its name last, so a copy that was cut short is made again.
		var err error
		if unix.Access(filepath.Dir(manifest), unix.F_OK) == nil {
			err = snapshot.Remove(filepath.Dir(manifest))
		}
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(dest), 0o700), changes.Copy(m.Source, dest, manifest+".new", beneath(m.Dest, s.protectedPaths())...))
		if err == nil {
			err = os.Rename(manifest+".new", manifest)
		}
		if err != nil {
			return fmt.Errorf("--cow %s: copy it: %w", m.Source, err)
		}
	}
	if len(s.policy.Cow) > 0 {
		s.store.copied = s.store.privateSize()
	}
	return nil
}
