package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// ListUppers returns the directories of a box's store that are an overlay's upper layer, or become one once they
// have shared layers. Their paths are relative to files, which is the store's [FilesDir] or stands in for it.
func ListUppers(files string) (paths []string, err error) {
	entries, err := os.ReadDir(files)
	if err != nil {
		return nil, textfile.Plain(err)
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		} else if entry.Name() != filepath.Base(CowDir) {
			paths = append(paths, entry.Name())
			continue
		}
		shares, err := os.ReadDir(files + "/" + entry.Name())
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // an apply has just removed it
			return nil, textfile.Plain(err)
		}
		for _, share := range shares {
			path := entry.Name() + "/" + share.Name() + "/" + cowUpperName
			if _, err := os.Lstat(files + "/" + path); share.IsDir() && !errors.Is(err, fs.ErrNotExist) {
				paths = append(paths, path)
			}
		}
	}
	return paths, nil
}

// IsPrivateDir reports whether a path from [ListUppers] has nothing beneath it other than shared layers.
// With none of those, it is an ordinary directory.
func IsPrivateDir(path string) bool {
	return FilesDir+"/"+path != RootLayer && !strings.Contains(path, "/")
}

// ReadStacks returns the shared layers beneath each directory of [ListUppers] that has some.
func ReadStacks(files string) (stack.Set, error) {
	paths, err := ListUppers(files)
	stacks := stack.Set{}
	for _, path := range paths {
		base, err := stack.Read[stack.Stack](files + "/" + path + stack.BaseSuffix)
		if err != nil {
			return nil, err
		} else if len(base) > 0 {
			stacks[path] = base
		}
	}
	return stacks, err
}

// OpenStacks finds the shared layers of a box's store.
func (s *Store) OpenStacks() (err error) {
	if s.stacks, err = ReadStacks(s.Dir + "/" + FilesDir); err != nil || len(s.stacks) == 0 {
		return err
	}
	dir, err := filepath.EvalSymlinks(string(stack.DefaultPool()))
	s.Pool = stack.Pool(dir)
	lease := stack.Lease{Pool: s.Pool}
	defer lease.Release()
	if err == nil { // without this check, a missing layer would read as a host without overlayfs
		err = lease.AddSet(s.stacks)
	}
	return textfile.Plain(err)
}

// StackOf returns the shared layers beneath a part of the store, such as [RootLayer].
func (s *Store) StackOf(path string) stack.Stack {
	return s.stacks[strings.TrimPrefix(path, FilesDir+"/")]
}

// CanShareLayers reports whether overlays over shared layers would work for the box that is stored in a directory.
func CanShareLayers(dir string) bool {
	// Files inherit the group of a setgid directory, and the kernel copies up none whose group the sandbox has no id for.
	var stat unix.Stat_t
	return HoldsUppers(dir) && unix.Stat(dir, &stat) == nil && (stat.Mode&unix.S_ISGID == 0 || int(stat.Gid) == os.Getegid())
}
