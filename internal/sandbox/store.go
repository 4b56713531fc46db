package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/datadir"
	"github.com/lockrun/lockrun/internal/privatedir"
	"github.com/lockrun/lockrun/internal/proctree"
	"github.com/lockrun/lockrun/internal/snapshot"
	"github.com/lockrun/lockrun/internal/view"
)

// store is where a sandbox's layers are.
type store struct {
	// dir is on the host, and has no links. It is "" where they are on the scratch filesystem.
	dir string
	// lasting: it is a box's. Otherwise private holds dir, if there is one.
	lasting bool
	private *privatedir.Dir
	// copies: --cow shares are copied there, since they can have no overlay. copied is their size.
	copies bool
	copied int64
}

// holdsUppers reports whether a directory's filesystem can take an overlay's upper layer.
func holdsUppers(dir string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil || unix.Access(dir, unix.W_OK) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.OVERLAYFS_SUPER_MAGIC, unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.RAMFS_MAGIC, unix.V9FS_MAGIC, unix.ECRYPTFS_SUPER_MAGIC:
		return false
	case unix.TMPFS_MAGIC:
		return tmpfsHoldsUppers()
	}
	return true
}

// tmpfsHoldsUppers: without user attributes a directory cannot be removed and made again.
func tmpfsHoldsUppers() bool { return kernelIsAtLeast(6, 6) }

// storeForOverlays returns a directory for a single run's upper layers, or "" for the scratch filesystem.
func (s *sandbox) storeForOverlays() string {
	if s.root == nil && len(s.policy.Cow) == 0 || s.store.lasting || tmpfsHoldsUppers() {
		return ""
	}
	for _, dir := range []string{os.TempDir(), "/var/tmp", datadir.Cache()} {
		real, err := filepath.EvalSymlinks(dir)
		if err == nil && holdsUppers(real) && !slices.ContainsFunc(s.lowers(), func(lower string) bool { return view.Within(real, lower) }) {
			return real
		}
	}
	return ""
}

func (s *store) createIn(dir string) (err error) {
	if s.private, err = privatedir.Create(dir); err == nil {
		s.dir = s.private.Path()
	}
	return err
}

// privateSize leaves out overlayfs's work directories, which only a second process could read.
func (s *store) privateSize() int64 { return s.private.Size(FilesDir, SharedMemoryDir) }

// release removes a single run's store.
func (s *store) release() error {
	if s.lasting {
		return nil
	}
	defer func() { *s = store{} }()
	return s.private.Remove()
}

// storeIsFull looks at a single run's store on the host's disk, if it has one. top is the run's init, or 0 once it is gone.
func (s *sandbox) storeIsFull(top int) bool {
	return s.store.privateSize()+s.deletedFiles(top)-s.store.copied > s.policy.Disk
}

// deletedFiles returns how much of the store the processes beneath top hold open with no name.
func (s *sandbox) deletedFiles(top int) int64 {
	if top == 0 {
		return 0
	}
	return proctree.Beneath(top).DeletedFiles(func(path string) bool {
		cover := s.view.Covering(path)
		return view.Within(path, s.store.dir) || cover == nil || cover.Kind != view.Write
	})
}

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

// copyShares gives each --cow share that has none its copy.
func (s *sandbox) copyShares() error {
	for _, m := range s.view.Mounts {
		if m.Kind != view.Cow {
			continue
		}
		var protected []string
		for _, inner := range s.view.Mounts {
			if inner.Protected {
				protected = append(protected, inner.Dest)
			}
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
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(dest), 0o700), changes.Copy(m.Source, dest, manifest+".new", beneath(m.Dest, protected)...))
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
