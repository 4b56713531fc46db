package changes

import (
	"os"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// prunedPath is the path of a step that was applied. IsNeeded says that a change which was not applied is at or
// beneath it, or is a hard link to something there.
type prunedPath struct {
	Path     safejson.Name
	IsNeeded bool
}

type pruneResult struct {
	// Entries has what the tree had at each path. Removed are the tops of what was taken out.
	Entries []fstree.Entry
	Removed []safejson.Name
}

func newPruneRequest(part, rest []step) []prunedPath {
	needed := sparedPaths{}
	for _, st := range rest {
		needed.add(st.path())
		needed.add(string(st.linkGroup()))
	}
	for _, st := range part {
		if st.Link != "" && needed[string(st.Link)] {
			needed.add(st.path())
		}
	}
	paths := make([]prunedPath, len(part))
	for i, st := range part {
		paths[i] = prunedPath{st.Path, needed.hasAtOrBeneath(st.path())}
	}
	return paths
}

// pruneTree takes applied changes out of an overlay's upper directory, so that the sandbox sees the host's files there again.
// The overlay must not be mounted. Nothing is taken out of a copy or an opaque directory, where that would be a deletion.
var pruneTree = jobAsOwner("changes-prune", func(t *openTree, paths []prunedPath, _ []*os.File) (pruneResult, error) {
	result := pruneResult{Entries: make([]fstree.Entry, len(paths))}
	upper := fstree.NewCursor(t.uppers[0])
	defer upper.Close()
	opaqueAbove := ""
	for i, p := range paths {
		path := string(p.Path)
		parent, name, e, err := upper.Lstat(path)
		if !e.IsSpecial() {
			result.Entries[i] = e
		}
		switch {
		case err != nil, !e.Exists(), t.manifest != nil, opaqueAbove != "" && fstree.IsBeneath(path, opaqueAbove):
		case !p.IsNeeded:
			_ = parent.Unlock(fstree.ToModify) // the removal reports what matters
			result.Removed, err = append(result.Removed, p.Path), parent.Remove(name)
		case e.IsDir():
			var opaque bool
			if opaque, err = isOpaqueDir(parent, name); opaque {
				opaqueAbove = path
			}
		}
		if err != nil {
			return result, fstree.ErrorAt(path, err)
		}
	}
	return result, nil
})

func isOpaqueDir(parent *fstree.Dir, name string) (bool, error) {
	d, err := parent.Enter(name)
	if err != nil {
		return false, err
	}
	defer func() { _ = d.Close() }()
	return fstree.IsOpaque(d.FD(), "")
}
