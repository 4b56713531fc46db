package changes

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// sparedPaths is a set of the host's paths that the sandbox could not see: those that its copy left out, and the
// covered ones. An apply never removes or replaces anything at or beneath one of them, even by force.
// A member maps to true, and each directory above a member to false.
type sparedPaths map[string]bool

func (s sparedPaths) add(path string) {
	s[path] = true
	for above, _ := fstree.Split(path); above != ""; above, _ = fstree.Split(above) {
		if _, known := s[above]; known {
			return
		}
		s[above] = false
	}
}

// hasAtOrBeneath reports whether the set has this path or one inside it.
func (s sparedPaths) hasAtOrBeneath(path string) bool {
	_, found := s[path]
	return found
}

// hasAtOrAbove reports whether the set has this path or a directory above it.
func (s sparedPaths) hasAtOrAbove(path string) bool {
	for ; path != "" && len(s) > 0; path, _ = fstree.Split(path) {
		if s[path] {
			return true
		}
	}
	return false
}

func (s sparedPaths) overlaps(path string) bool {
	return s.hasAtOrBeneath(path) || s.hasAtOrAbove(path)
}

func (s sparedPaths) sorted() (paths []safejson.Name) {
	for path, isMember := range s {
		if isMember {
			paths = append(paths, safejson.Name(path))
		}
	}
	slices.Sort(paths)
	return paths
}

// dropHarmfulDeletions returns the steps without those that would delete a part of the set, or a directory above one.
func (s sparedPaths) dropHarmfulDeletions(steps []step) []step {
	if len(s) == 0 {
		return steps
	}
	var kept []step
	for _, st := range steps {
		switch harmful := !st.New.Exists() && s.overlaps(st.path()); {
		case harmful && st.Old.IsDir():
			st.New, st.Conflict = st.Old, false
		case harmful:
			continue
		}
		kept = append(kept, st)
	}
	return kept
}

// blocks reports whether a step would replace a part of the set. now is what the host has at the step's path.
func (s sparedPaths) blocks(st step, now fstree.Entry) bool {
	return now.Exists() && (!now.IsDir() || !st.New.IsDir()) && s.overlaps(st.path())
}

// findSpared returns those of the plan's spared paths that the host has now. An earlier release's plan
// lists none, so lockrun's own directories are added here.
func (h *hostTree) findSpared() (sparedPaths, error) {
	present := sparedPaths{}
	paths := slices.Clone(h.Spared)
	for _, own := range []string{datadir.Data(), datadir.Cache()} {
		real, _ := filepath.EvalSymlinks(own)
		if path, inside := strings.CutPrefix(real, string(h.Dir)+"/"); inside {
			paths = append(paths, safejson.Name(path))
		}
	}
	for _, path := range paths {
		_, _, now, err := h.cursor.Lstat(string(path))
		if err != nil && !errors.Is(err, unix.EACCES) {
			return nil, h.errorAt(string(path), err)
		}
		if err != nil || now.Exists() {
			present.add(string(path))
		}
	}
	return present, nil
}

// blockedError says that the sandbox put something in the place of a spared path, or of a directory above one.
// Both of its paths are absolute.
type blockedError struct{ stepPath, sparedPath string }

func (h *hostTree) newBlockedError(present sparedPaths, path string) error {
	spared := path
	if !present.hasAtOrAbove(path) {
		paths := present.sorted()
		spared = string(paths[slices.IndexFunc(paths, func(inner safejson.Name) bool { return fstree.IsBeneath(string(inner), path) })])
	}
	return &blockedError{h.absolute(path), h.absolute(spared)}
}

func (e *blockedError) Error() string {
	return fmt.Sprintf("conflict: writing %s would destroy %s, which the sandbox could not see; move that aside first",
		display.AbbreviatePath(e.stepPath), display.AbbreviatePath(e.sparedPath))
}

func (r scanResult) reportLeftInPlace(dir string, events event.Sink) {
	left := event.PathsLeftInPlace{Dir: dir}
	for _, path := range r.Stays {
		left.Paths = append(left.Paths, string(path))
	}
	if len(left.Paths) > 0 {
		events.Emit(left)
	}
}
