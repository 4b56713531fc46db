package oci

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// useDefaultRoots decides where containers' state is without --root. An engine may pass LOCKRUN_HOME to one call
// and not to the next, so a new container goes there only if the caller can write to no standard place.
// Containers that are there already are always found.
func (r *Runtime) useDefaultRoots(unprivileged bool) {
	r.root, r.rootIsDefault = "/run/lockrun", true
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" && unprivileged {
		r.root = filepath.Join(dir, "lockrun")
	}
	home := os.Getenv("LOCKRUN_HOME")
	if home == "" {
		return
	}
	r.homeRoot, _ = filepath.Abs(filepath.Join(home, "containers"))
	if !canCreateIn(r.root) {
		r.root, r.homeRoot = r.homeRoot, ""
	}
}

// canCreateIn reports whether the caller can write to a directory, or could make it.
func canCreateIn(dir string) bool {
	err := unix.Access(dir, unix.W_OK|unix.X_OK)
	if errors.Is(err, unix.ENOENT) && dir != filepath.Dir(dir) {
		return canCreateIn(filepath.Dir(dir))
	}
	return err == nil
}

// rootOf returns the directory in which a container's state is, or will be.
func (r Runtime) rootOf(id string) string {
	if r.homeRoot != "" && unix.Access(filepath.Join(r.homeRoot, id), unix.F_OK) == nil {
		return r.homeRoot
	}
	return r.root
}

// storedIDs returns the names of the state directories, sorted.
func (r Runtime) storedIDs() ([]string, error) {
	roots := []string{r.root}
	if r.homeRoot != "" {
		roots = append(roots, r.homeRoot)
	}
	var ids []string
	for _, root := range roots {
		entries, err := os.ReadDir(root)
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !r.rootIsDefault) {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() {
				ids = append(ids, entry.Name())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}
