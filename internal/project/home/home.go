// Package home keeps one HOME for each project, for --home project.
package home

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

const (
	formatVersion = 1
	storeName     = "homes"
	// Each home is a directory with these two entries.
	recordFile, filesDir = "home.json", "files"
)

// Home describes one that is kept.
type Home struct {
	ID      string        `json:"id"`
	Project safejson.Name `json:"project"`
	// Orphaned is set if the project's directory is gone, or another has taken its place.
	Orphaned bool      `json:"orphaned"`
	Path     string    `json:"path"`
	LastUsed time.Time `json:"last_used"`
	Size     int64     `json:"size_bytes"`
}

type record struct {
	Version int           `json:"version"`
	Project safejson.Name `json:"project"`
}

// idOf names a project's home. The directory's inode and birth count, so that a project which is later
// unpacked at the same path does not run what this one left in its caches.
func idOf(projectDir string) string {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, projectDir, 0, unix.STATX_INO|unix.STATX_BTIME, &stat)
	if stat.Mask&unix.STATX_BTIME != 0 { // some filesystems number their inodes anew at each mount
		stat.Ino = 0
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%d %d %d", projectDir, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec))
	return fmt.Sprintf("%x", sum[:10])
}

// Use returns the real path of a project's home, which it makes if need be. The home cannot be removed until lock is closed.
// After that, undo removes it if this call made it and nothing has been saved there.
func Use(projectDir string) (path string, lock *os.File, undo func(), err error) {
	store, err := datadir.Make(storeName)
	if err != nil {
		return "", nil, nil, err
	}
	dir := project.Resolve(store) + "/" + idOf(projectDir)
	for isRemoved := true; isRemoved; {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", nil, nil, err
		}
		if lock, err = fstree.LockDir(dir, unix.LOCK_SH); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", nil, nil, err
		}
		isRemoved = err != nil
	}
	if r, readErr := readRecord(dir); readErr == nil && r.Version != formatVersion {
		err = fmt.Errorf("%s has format %d; this lockrun reads format %d", dir, r.Version, formatVersion)
	} else if readErr == nil {
		err = os.Chtimes(dir+"/"+recordFile, time.Time{}, time.Now())
	} else {
		text, _ := json.Marshal(record{formatVersion, safejson.Name(projectDir)})
		err = fstree.WriteFile(dir+"/"+recordFile, text, fstree.WriteOptions{Mode: 0o600})
	}
	path = dir + "/" + filesDir
	_, statErr := os.Lstat(path)
	undo = func() {
		if statErr != nil && hasNoContent(path) {
			_ = Home{Path: path}.Remove() // another sandbox may be using it by now
		}
	}
	// A command may have locked itself out.
	if err = cmp.Or(err, os.MkdirAll(path, 0o700), os.Chmod(path, 0o700)); err != nil {
		lock.Close()
		return "", nil, nil, err
	}
	return path, lock, undo, nil
}

// MakeDir makes the directory of --home DIR if need be. undo removes what this call made, if nothing has been saved there.
func MakeDir(path string) (undo func(), err error) {
	var missing []string
	for dir := path; project.Resolve(dir) == ""; dir = filepath.Dir(dir) {
		missing = append(missing, dir)
	}
	return func() {
		if len(missing) == 0 || !hasNoContent(path) {
			return
		}
		_ = asowner.Remove(path)
		for _, parent := range missing[1:] {
			_ = unix.Rmdir(parent)
		}
	}, os.MkdirAll(path, 0o700)
}

// hasNoContent reports whether a tree has only what a sandbox's set-up leaves there: mount points and links.
func hasNoContent(dir string) bool {
	return filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		if info, err := entry.Info(); err != nil || info.Size() > 0 {
			return fs.ErrExist
		}
		return nil
	}) == nil
}

func readRecord(dir string) (r record, err error) {
	text, err := os.ReadFile(dir + "/" + recordFile)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	return r, err
}

// List returns the homes by their projects' paths. Their sizes are measured only if withSizes is set.
func List(withSizes bool) ([]Home, error) {
	homes, store := []Home{}, filepath.Join(datadir.Data(), storeName)
	entries, err := os.ReadDir(store)
	if datadir.Data() == "" || errors.Is(err, fs.ErrNotExist) {
		return homes, nil
	}
	for _, entry := range entries {
		dir := store + "/" + entry.Name()
		r, _ := readRecord(dir) // without one it is an orphan, which can still be removed
		home := Home{ID: entry.Name(), Project: r.Project, Orphaned: idOf(string(r.Project)) != entry.Name(), Path: dir + "/" + filesDir}
		if info, err := os.Stat(dir + "/" + recordFile); err == nil {
			home.LastUsed = info.ModTime().UTC()
		}
		if withSizes {
			home.Size, _ = asowner.DiskUsage(home.Path) // it counts what it can
		}
		homes = append(homes, home)
	}
	slices.SortFunc(homes, func(a, b Home) int { return cmp.Or(cmp.Compare(a.Project, b.Project), a.LastUsed.Compare(b.LastUsed)) })
	return homes, err
}

// Find returns the homes that an id or a project's directory names.
func Find(name string) ([]Home, error) {
	homes, err := List(false)
	dir, _ := filepath.Abs(name)
	if real := project.Resolve(dir); real != "" {
		dir = project.Open(project.Top(real)).Main()
	}
	homes = slices.DeleteFunc(homes, func(home Home) bool { return home.ID != name && string(home.Project) != dir })
	if err == nil && len(homes) == 0 {
		err = fmt.Errorf("no home is kept for %s; lockrun home ls lists them", name)
	}
	return homes, err
}

// ErrInUse means that a running sandbox has the home.
var ErrInUse = errors.New("a sandbox is using it")

// Remove deletes a home with all that is in it.
func (h Home) Remove() error {
	dir := filepath.Dir(h.Path)
	lock, err := fstree.LockDir(dir, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrInUse
	} else if err == nil {
		defer lock.Close()
		// A kill must not leave half a cache under the name that the project would find.
		doomed := filepath.Dir(dir) + "/" + fstree.TemporaryName()
		if err = os.Rename(dir, doomed); err == nil {
			err = asowner.Remove(doomed)
		}
	}
	if err != nil {
		return fmt.Errorf("remove the home of %s: %w", h.Project, err)
	}
	return nil
}
