package changes

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// spared is a set of the host's paths that the sandbox could not see: those that its copy left out, and
// the hidden and protected ones. No apply removes or replaces anything at or beneath one, even by force.
// A path is true, and a directory above one is false.
type spared map[string]bool

func (s spared) add(path string) {
	s[path] = true
	for above, _ := split(path); above != ""; above, _ = split(above) {
		if _, known := s[above]; known {
			return
		}
		s[above] = false
	}
}

// leadsTo says whether a path is in the set, or above one that is.
func (s spared) leadsTo(path string) bool {
	_, found := s[path]
	return found
}

// covers says whether a path is in the set, or beneath one that is.
func (s spared) covers(path string) bool {
	for ; path != "" && len(s) > 0; path, _ = split(path) {
		if s[path] {
			return true
		}
	}
	return false
}

func (s spared) paths() (paths []textfile.Name) {
	for path, isMember := range s {
		if isMember {
			paths = append(paths, textfile.Name(path))
		}
	}
	slices.Sort(paths)
	return paths
}

// keep returns the steps without the deletions that would harm the set.
func (s spared) keep(steps []step) (kept []step) {
	for _, st := range steps {
		switch harms := !st.New.exists() && (s.leadsTo(st.path()) || s.covers(st.path())); {
		case harms && st.Old.isDir():
			st.New, st.Conflict = st.Old, false
		case harms:
			continue
		}
		kept = append(kept, st)
	}
	return kept
}

// isInTheWayOf says whether a step would replace a part of the set. now is what the host has at its path.
func (s spared) isInTheWayOf(st step, now node) bool {
	return now.exists() && (!now.isDir() || !st.New.isDir()) && (s.leadsTo(st.path()) || s.covers(st.path()))
}

// findSpared returns those of the plan's spared paths that the host has now. The plan of an earlier
// release lists none, so lockrun's own directories are added here.
func (t *target) findSpared() (spared, error) {
	present := spared{}
	paths := slices.Clone(t.Spared)
	for _, own := range []string{datadir.Data(), datadir.Cache()} {
		real, _ := filepath.EvalSymlinks(own)
		if path, inside := strings.CutPrefix(real, string(t.Dir)+"/"); inside {
			paths = append(paths, textfile.Name(path))
		}
	}
	for _, path := range paths {
		_, _, now, err := t.host.look(string(path))
		if err != nil && !errors.Is(err, unix.EACCES) {
			return nil, at(t.hostPath(string(path)), err)
		}
		if err != nil || now.exists() {
			present.add(string(path))
		}
	}
	return present, nil
}

// blockedError says that the sandbox put something in the place of a spared path, or of a directory above one.
type blockedError struct {
	// path is the step's and unseen the spared one, both on the host.
	path, unseen string
}

func (t *target) blocked(present spared, path string) error {
	unseen := path
	if !present.covers(path) {
		paths := present.paths()
		unseen = string(paths[slices.IndexFunc(paths, func(inner textfile.Name) bool { return isBeneath(string(inner), path) })])
	}
	return &blockedError{t.hostPath(path), t.hostPath(unseen)}
}

func (e *blockedError) Error() string {
	return fmt.Sprintf("conflict: writing %s would destroy %s, which the sandbox could not see; move that aside first", abridge(e.path), abridge(e.unseen))
}

// notice returns a line about the spared paths that stay in a directory which the sandbox removed, or "".
func (f findings) notice(dir string) string {
	if len(f.Stays) == 0 {
		return ""
	}
	var paths []string
	for _, path := range f.Stays {
		paths = append(paths, string(path))
	}
	return fmt.Sprintf("left in %s, since the sandbox could not see or move them: %s", abridge(dir), nameSome(paths))
}

// nameSome lists the first few paths for a message.
func nameSome(paths []string) string {
	const named = 10
	var names []string
	for _, path := range paths[:min(named, len(paths))] {
		names = append(names, abridge(path))
	}
	if len(paths) > named {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-named))
	}
	return strings.Join(names, ", ")
}
