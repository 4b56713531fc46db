package changes

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// A tree lives on after a part of it was applied. Its next scan would take that apply's writes for the host's
// own edits, so the tree's baseline records them.

// appliedPath is a path that an apply of a part wrote or touched.
type appliedPath struct {
	// Host is what the apply left there. As long as that is unchanged, Changed and Moved stand in for what its ctime would say.
	Host    fstree.Entry `json:"host,omitzero"`
	Changed bool         `json:"changed,omitempty"`
	Moved   bool         `json:"moved,omitempty"`
	// Sandbox is set if the tree still holds a change that was applied. It is the tree's entry, or the zero one for a deletion.
	Sandbox *fstree.Entry `json:"sandbox,omitempty"`
}

func (b *Baseline) applied(path string) appliedPath {
	if b == nil || len(b.Applied) == 0 {
		return appliedPath{}
	}
	return b.Applied[display.QuotePath(path)]
}

func (a appliedPath) isStill(now fstree.Entry) bool {
	return a.Host.Exists() && a.Host.Inode == now.Inode && a.Host.Ctime == now.Ctime
}

// hostChanged reports whether anyone but an apply has changed the host's entry since a time.
func (b *Baseline) hostChanged(path string, now fstree.Entry, since int64) bool {
	if a := b.applied(path); a.isStill(now) {
		return a.Changed
	}
	return changedAfter(now, since)
}

// mayHaveMoved reports whether the host may have renamed a directory that it changed. A rename updates the ctime but not the mtime.
func (b *Baseline) mayHaveMoved(path string, now fstree.Entry) bool {
	if a := b.applied(path); a.isStill(now) {
		return a.Moved
	}
	return now.Ctime != now.Mtime
}

func unquoteKey(key string) string {
	if path, err := strconv.Unquote(key); err == nil && key[0] == '"' {
		return path
	}
	return key
}

// includeApplied makes a copy's manifest say that the copy began with the changes that were applied.
func (m *manifest) includeApplied(b *Baseline) {
	if m == nil || b == nil {
		return
	}
	for key, a := range b.Applied {
		if a.Sandbox != nil {
			m.set(unquoteKey(key), *a.Sandbox)
		}
	}
}

// partRecord notes in a tree's baseline what the apply of one part does.
type partRecord struct {
	tree       Tree
	part, rest treePlan
	// paths are those whose ctime the apply may update, and before is what the host had there.
	paths  []string
	before map[string]fstree.Entry
}

func beginRecord(tree Tree, part, rest treePlan) *partRecord {
	r := &partRecord{tree: tree, part: part, rest: rest, paths: append(linkedOnHost(rest.Steps), "")}
	r.part.Steps = slices.Clone(part.Steps) // writing changes them
	for _, st := range part.Steps {
		if r.paths = append(r.paths, st.path()); st.Link != "" {
			r.paths = append(r.paths, string(st.Link))
		}
	}
	slices.Sort(r.paths)
	r.paths = slices.Compact(r.paths)
	r.before = readHost(string(part.Dir), r.paths)
	return r
}

// finish comes once the part is on the host.
func (r *partRecord) finish() error {
	b, err := r.tree.loadBaseline()
	if err != nil {
		return err
	}
	if b = cmp.Or(b, &Baseline{Inodes: map[string]uint64{}}); b.Applied == nil {
		b.Applied = map[string]appliedPath{}
	}
	r.recordHost(b)
	Now() // the host's next edit must get a later ctime than those just recorded
	r.recordRenames(b)
	if err := r.recordSandbox(b); err != nil {
		return err
	}
	return b.Save(r.tree.BaselineFile)
}

func (r *partRecord) recordHost(b *Baseline) {
	written := map[string]step{}
	for _, st := range r.part.Steps {
		written[st.path()] = st
	}
	host := openHostReader(string(r.part.Dir))
	defer host.close()
	for _, path := range r.paths {
		parent, name, now := host.find(path)
		key, before, st := display.QuotePath(path), r.before[path], written[path]
		a := appliedPath{Host: now, Sandbox: b.Applied[key].Sandbox}
		isSameFile := now.Exists() && now.Inode == before.Inode && now.Type() == before.Type()
		switch {
		case now.IsDir() && !isSameFile && st.New.IsDir() && !st.isUnchangedDir():
			b.Inodes[key] = now.Inode
		case now.IsDir() && isSameFile, !st.New.Exists() && isSameFile && differsOnlyInLinks(now, before):
			a.Changed, a.Moved = b.hostChanged(path, before, sinceOf(r.tree)), b.mayHaveMoved(path, before)
		case st.New.Exists() && isResultOf(st, now, before):
			if delete(b.Digests, key); now.IsRegular() && len(b.Digests) > 0 {
				b.Digests[key], _ = digestOf(parent, name)
			}
		default:
			a.Host = fstree.Entry{} // it is gone, or the host has just edited it
		}
		b.Applied[key] = a
	}
}

// isResultOf reports whether the host's file is the one that a step wrote, or an equal one that it already had.
func isResultOf(st step, now, before fstree.Entry) bool {
	return now.Type() == st.New.Type() && now.Target == st.New.Target &&
		(!now.IsRegular() || now.Size == st.New.Size && (now.Mtime == st.New.Mtime || st.Link != "" || differsOnlyInLinks(now, before)))
}

// recordRenames notes the files that the part removed and the rest has under another name. The scan recognises a rename by them.
func (r *partRecord) recordRenames(b *Baseline) {
	postponed := map[sizeAndTime]bool{}
	for _, st := range r.rest.Steps {
		postponed[sizeAndTimeOf(st.New)] = st.New.IsRegular()
	}
	for _, st := range r.part.Steps {
		if st.Old.IsRegular() && postponed[sizeAndTimeOf(st.Old)] {
			b.Displaced = append(b.Displaced, st.Old)
		}
	}
}

// recordSandbox takes the applied changes out of the tree where it can, and records those that stay in it.
func (r *partRecord) recordSandbox(b *Baseline) error {
	pruned, err := pruneTree(r.tree, newPruneRequest(r.part.Steps, r.rest.Steps))
	if err != nil {
		return err
	}
	for i, st := range r.part.Steps {
		if key := display.QuotePath(st.path()); !st.isUnchangedDir() {
			a := b.Applied[key]
			a.Sandbox = &pruned.Entries[i]
			b.Applied[key] = a
		}
	}
	removed := sparedPaths{}
	for _, path := range pruned.Removed {
		removed.add(string(path))
	}
	for key, a := range b.Applied {
		if removed.hasAtOrAbove(unquoteKey(key)) {
			a.Sandbox = nil
			b.Applied[key] = a
		}
		if a == (appliedPath{}) {
			delete(b.Applied, key)
		}
	}
	return nil
}
