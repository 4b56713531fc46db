package sandbox

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/privatedir"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/datadir"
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
