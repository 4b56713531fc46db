package store

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/asowner"
)

// CopyShare copies a --cow share into the store, unless it has a copy already. leftOut are relative to the share.
func (s *Store) CopyShare(m view.Mount, leftOut []string) (err error) {
	layer := s.CowLayer(m)
	dest, manifest := s.Dir+"/"+layer.Path, s.Dir+"/"+layer.Manifest
	if unix.Access(manifest, unix.F_OK) == nil {
		return nil
	}
	// The manifest takes its name last, so a copy that was cut short is made again.
	if unix.Access(filepath.Dir(manifest), unix.F_OK) == nil {
		err = asowner.Remove(filepath.Dir(manifest))
	}
	if err := cmp.Or(err, os.MkdirAll(filepath.Dir(dest), 0o700), changes.Copy(m.Source, dest, manifest+".new", leftOut...)); err != nil {
		return err
	}
	return os.Rename(manifest+".new", manifest)
}

// HasCopies reports whether a box's store has a copy of a --cow share.
func (s *Store) HasCopies() bool { return s.matches(CowDir + "/*/manifest") }

// HasOverlaidChanges reports whether a box has written to a --cow share through an overlay.
func (s *Store) HasOverlaidChanges() bool {
	upper := CowDir + "/*/" + cowUpperName
	return s.matches(upper+"/*") || s.matches(upper+stack.BaseSuffix)
}

func (s *Store) matches(pattern string) bool {
	found, _ := fs.Glob(os.DirFS(s.Dir), pattern)
	return len(found) > 0
}

// ExemptCopies keeps what a single run's store holds now from counting against --disk.
func (s *Store) ExemptCopies() { s.copiedSize = s.temporarySize() }
