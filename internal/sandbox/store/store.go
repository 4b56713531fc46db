// Package store is where a sandbox's writes are kept: the upper layers of its overlays, the copies that stand
// in for overlays, and a box's private directories. A box's store lasts, and a single run's is removed with it.
package store

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/privatedir"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/kernel"
)

// The parts of a store, relative to its directory.
const (
	// FilesDir holds its layers.
	FilesDir = "files"
	// CowDir holds those of the --cow shares.
	CowDir = FilesDir + "/cow"
	// RootLayer is the upper layer of an image or a --rootfs.
	RootLayer = FilesDir + "/root"
	// WorkDir holds the work directories of its overlays.
	WorkDir = "work"
	// SharedMemoryDir stands in for /dev/shm in a sandbox without mounts.
	SharedMemoryDir = "shm"

	cowUpperName = "upper"
)

// PrivateLayer returns the part of a store that holds one of the private directories, such as "home".
func PrivateLayer(name string) string { return FilesDir + "/" + name }

// Store is one sandbox's. In the zero value, the layers are on the sandbox's scratch tmpfs.
type Store struct {
	// Dir is its directory on the host, with symbolic links resolved.
	Dir string
	// CopiesCow is set if the --cow shares are copied into it, since they can have no overlay.
	CopiesCow bool
	// Pool has the layers of a box's stacks, with symbolic links resolved. It is "" if there are none.
	Pool   stack.Pool
	stacks stack.Set

	// temporary is set for a single run. copiedSize is then the size of its copies as they began.
	temporary  *privatedir.Dir
	copiedSize int64
}

// CreateTemporary puts a single run's store in a new directory beneath parent.
func (s *Store) CreateTemporary(parent string) (err error) {
	if s.temporary, err = privatedir.Create(parent); err == nil {
		s.Dir = s.temporary.Path()
	}
	return err
}

// CreateForOverlays gives a single run a store on the host's disk, if a tmpfs cannot hold the upper layers
// over lowers. Where no other filesystem can either, the store stays as it is.
func (s *Store) CreateForOverlays(lowers func() []string) error {
	if tmpfsHoldsUppers() {
		return nil
	}
	for _, dir := range []string{os.TempDir(), "/var/tmp", datadir.Cache()} {
		real, err := filepath.EvalSymlinks(dir)
		if err == nil && HoldsUppers(real) && !slices.ContainsFunc(lowers(), func(lower string) bool { return hostpath.Within(real, lower) }) {
			return s.CreateTemporary(real)
		}
	}
	return nil
}

// Release removes a single run's store, and leaves a box's.
func (s *Store) Release() error {
	if s.temporary == nil {
		return nil
	}
	defer func() { *s = Store{} }()
	return s.temporary.Remove()
}

// Size returns the space that counts against --disk. For a single run that leaves out its copies as they began.
func (s *Store) Size() (int64, error) {
	if s.temporary != nil {
		return s.temporarySize() - s.copiedSize, nil
	}
	size, err := asowner.DiskUsage(s.Dir + "/" + FilesDir)
	if err != nil || unix.Access(s.Dir+"/"+SharedMemoryDir, unix.F_OK) != nil {
		return size, err
	}
	shared, err := asowner.DiskUsage(s.Dir + "/" + SharedMemoryDir)
	return size + shared, err
}

// temporarySize leaves out overlayfs's work directories, which only a second process could read.
func (s *Store) temporarySize() int64 { return s.temporary.Size(FilesDir, SharedMemoryDir) }

// HoldsUppers reports whether a directory's filesystem can take an overlay's upper layer.
func HoldsUppers(dir string) bool {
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

// Before Linux 6.6 a tmpfs has no user attributes, without which an overlay cannot remove a directory and make it again.
func tmpfsHoldsUppers() bool { return kernel.IsAtLeast(6, 6) }
