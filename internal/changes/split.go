package changes

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// split divides a tree's steps into the selected part, and the rest as it will be once the host has that part.
func (t treePlan) split(selection hostSelection) (part, rest treePlan, err error) {
	host := openHostReader(string(t.Dir))
	defer host.close()
	part, rest = t, t
	part.Steps, rest.Steps = nil, nil
	// Going backwards, a directory's entries come before it, and so are the last in each list when it is reached.
	endsBeneath := func(steps []step, dir step) bool {
		return len(steps) > 0 && fstree.IsBeneath(steps[len(steps)-1].path(), dir.path())
	}
	inPart := map[string]bool{}
	for _, st := range slices.Backward(t.Steps) {
		absolute := string(t.Dir) + "/" + st.path()
		now, abovePart, aboveRest := selection.picks(absolute), endsBeneath(part.Steps, st), endsBeneath(rest.Steps, st)
		switch {
		case st.isUnchangedDir():
			now = false
		case !abovePart && !aboveRest, st.Old.IsDir() && st.New.IsDir():
		case !st.Old.Exists():
			now = abovePart
		case !st.New.Exists(): // the list names only the directory's entries, so it goes with the last of them
			now = !aboveRest && (now || !host.hasOthersIn(st.path(), inPart))
		case st.New.IsDir() && abovePart && !now:
			return part, rest, fmt.Errorf("nothing was applied: the chosen changes need %s to become a directory, so choose that path too", display.AbbreviatePath(absolute))
		case st.Old.IsDir() && aboveRest && now:
			return part, rest, fmt.Errorf("nothing was applied: %s replaces a directory, so it cannot be written while a deletion inside is left out", display.AbbreviatePath(absolute))
		}
		switch {
		case now:
			part.Steps, inPart[st.path()] = append(part.Steps, st), true
		case abovePart && (st.New.IsDir() || host.lstat(st.path()).IsDir()):
			part.Steps = append(part.Steps, unchangedDir(st.Path, st.Old))
		}
		switch {
		case now && aboveRest:
			rest.Steps = append(rest.Steps, unchangedDir(st.Path, st.New))
		case !now && (aboveRest || !st.isUnchangedDir()):
			rest.Steps = append(rest.Steps, st)
		}
	}
	slices.Reverse(part.Steps)
	slices.Reverse(rest.Steps)
	relink(part.Steps, rest.Steps)
	return part, rest, nil
}

func unchangedDir(path safejson.Name, e fstree.Entry) step { return step{Path: path, Old: e, New: e} }

// linkGroup returns the name that the other hard links to a step's file are made from.
func (st step) linkGroup() safejson.Name { return cmp.Or(st.Link, st.Path) }

// relink keeps hard links together if the name that they were to be made from is in the rest. The first name in the part takes its place.
func relink(part, rest []step) {
	sources := map[safejson.Name]safejson.Name{}
	for _, st := range rest {
		if st.Link == "" && st.New.Links > 1 && !st.New.IsDir() {
			sources[st.Path] = ""
		}
	}
	for i, st := range part {
		if source, postponed := sources[st.Link]; postponed {
			part[i].Link, sources[st.Link] = source, cmp.Or(source, st.Path)
		}
	}
	for i, st := range rest {
		if source := sources[st.linkGroup()]; source != "" {
			rest[i].Link = source
		}
	}
}

// hostReader looks at a directory of the host's without changing it. What it cannot reach counts as missing,
// which at worst leads to a conflict.
type hostReader struct {
	top    *fstree.Dir
	cursor *fstree.Cursor
}

func openHostReader(dir string) hostReader {
	top, _ := asTop(openShare(dir))
	return hostReader{top, fstree.NewCursor(top)}
}

func (h hostReader) close() {
	h.cursor.Close()
	_ = h.top.Close()
}

// find is [fstree.Cursor.Lstat]. The path "" is the top.
func (h hostReader) find(path string) (parent *fstree.Dir, name string, e fstree.Entry) {
	if h.top != nil {
		parent, name, e, _ = h.cursor.Lstat(path)
	}
	return parent, name, e
}

func (h hostReader) lstat(path string) fstree.Entry {
	_, _, e := h.find(path)
	return e
}

// hasOthersIn reports whether a directory has an entry that is not among some paths.
func (h hostReader) hasOthersIn(dir string, paths map[string]bool) bool {
	parent, name, e := h.find(dir)
	if !e.IsDir() {
		return false
	}
	names, _ := namesIn(parent, name)
	return slices.ContainsFunc(names, func(name string) bool { return !paths[fstree.Join(dir, name)] })
}

// readHost returns what a directory of the host's has at some paths.
func readHost(dir string, paths []string) map[string]fstree.Entry {
	host := openHostReader(dir)
	defer host.close()
	entries := make(map[string]fstree.Entry, len(paths))
	for _, path := range paths {
		entries[path] = host.lstat(path)
	}
	return entries
}

// linkedOnHost returns the paths whose files an apply may touch through another of their names.
func linkedOnHost(steps []step) (paths []string) {
	for _, st := range steps {
		if st.Old.Links > 1 && !st.Old.IsDir() {
			paths = append(paths, st.path())
		}
	}
	return paths
}

// differsOnlyInLinks reports whether a file is as it was, apart from what adding or removing another name of it changes.
func differsOnlyInLinks(now, earlier fstree.Entry) bool {
	now.Ctime = earlier.Ctime
	return isUnchanged(now, earlier)
}
