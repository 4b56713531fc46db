package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

// side is one directory in some layers of an overlay. A differ compares two sides that have the same layers beneath them.
type side struct {
	layers fstree.Overlay
	// hidesLower is set if nothing from beneath these layers shows in the directory.
	hidesLower bool
}

// holders returns the topmost layer that has each name.
func (s side) holders() (map[string]int, error) {
	holders := map[string]int{}
	for layer, d := range slices.Backward(s.layers) {
		if err := d.EachName(func(name string) error {
			holders[name] = layer
			return nil
		}); err != nil {
			return nil, d.ErrorAt("", err)
		}
	}
	return holders, nil
}

func (s side) enter(name string) (side, error) {
	layers, hidesLower, err := s.layers.EnterUpper(name)
	return side{layers, hidesLower || s.hidesLower}, err
}

// dirPair is one directory as it is now, and as it was.
type dirPair struct {
	now, old side
	record   *record
	// isCopiedUp is set if the directory came from beneath the layers.
	isCopiedUp bool
	path       fingerprint
	pathLength int
}

// differ emits the layer which, on top of the old side, shows what the new side shows. With no old side, it merges layers.
type differ struct {
	layer *partialTree
	// linked takes the files that have several names. If it is not the layer, each box gets a copy of its own, since
	// overlayfs would split such a file at the first write.
	linked *partialTree
	// fromPlain and toPlain are set where the source or the result is an ordinary directory, and not a layer.
	fromPlain, toPlain bool
	// hasAllLayers is set if no shared layer lies beneath the sides, although an image or the host may.
	hasAllLayers bool
	// sources has those of each old layer, and is nil if no fingerprint can be trusted. copied has those of the new layer.
	sources []fingerprints
	copied  fingerprints
	copier  fstree.Copier
	paths   longpath.Tally
}

// diffTop compares the top directories, and closes them. e describes the first layer of the new side.
func (d *differ) diffTop(now, old side, name string, e fstree.Entry) error {
	defer now.layers.Close()
	defer old.layers.Close()
	xattrs, err := now.layers[0].Xattrs("", fstree.AllXattrs)
	if err != nil {
		return now.layers[0].ErrorAt("", err)
	}
	top := &record{Entry: e, name: name, xattrs: d.convertXattrs(xattrs)}
	if d.enter(top); d.linked != d.layer {
		d.layer.pending[0] = &record{Entry: fstree.Entry{Mode: unix.S_IFDIR | 0o755, UID: e.UID, GID: e.GID}}
	}
	if err := cmp.Or(d.layer.flush(), d.linked.flush()); err != nil {
		return err
	}
	return d.diffDir(dirPair{now: now, old: old, record: top, isCopiedUp: true})
}

// enter begins a directory, which is emitted only once something in it is. [differ.diffDir] ends it.
func (d *differ) enter(dir *record) {
	if d.layer.enter(dir); d.linked != d.layer {
		own := *dir // the layer's record may yet be marked opaque
		own.xattrs = maps.Clone(dir.xattrs)
		d.linked.enter(&own)
	}
}

func (d *differ) diffDir(dir dirPair) error {
	now, err := dir.now.holders()
	if err != nil {
		return err
	}
	old, err := dir.old.holders()
	if err != nil {
		return err
	}
	for _, name := range fstree.MergeNames(slices.Sorted(maps.Keys(now)), slices.Collect(maps.Keys(old))) {
		var holder, oldHolder *fstree.Dir
		var sources fingerprints
		if layer, found := now[name]; found {
			holder = dir.now.layers[layer]
		}
		if layer, found := old[name]; found {
			if oldHolder = dir.old.layers[layer]; d.sources != nil {
				sources = d.sources[layer]
			}
		}
		e, err := holder.Lstat(name)
		switch err = cmp.Or(err, d.paths.Add(dir.pathLength+len(name))); {
		case err != nil:
		case !e.Exists() || e.IsWhiteout():
			err = d.diffMissing(dir, name, e.IsWhiteout(), oldHolder)
		case e.IsDir():
			if err := d.diffSubdir(dir, &record{Entry: e, name: name}, holder, oldHolder); err != nil {
				return err // it names its path
			}
		default:
			err = d.diffFile(dir, &record{Entry: e, name: name}, holder, oldHolder, sources)
		}
		if err != nil {
			return cmp.Or(holder, oldHolder).ErrorAt(name, err)
		}
	}
	if err := d.layer.leave(); err != nil || d.linked == d.layer {
		return err
	}
	return d.linked.leave()
}

// diffMissing deals with a name that the new side does not show.
func (d *differ) diffMissing(dir dirPair, name string, isWhiteout bool, oldHolder *fstree.Dir) error {
	before, err := oldHolder.Lstat(name)
	switch {
	case err != nil || before.IsWhiteout():
		return err
	case before.Exists():
	case !isWhiteout || dir.old.hidesLower:
		return nil
	case d.hasAllLayers && !dir.isCopiedUp && hasFile(dir.now.layers, name): // all that it hid is being merged away
		return nil
	default:
		dir.record.xattrs = dir.record.xattrs.WithCopiedUp()
	}
	owner := dir.record.Entry
	return d.layer.add(&record{Entry: fstree.Entry{Mode: unix.S_IFCHR, UID: owner.UID, GID: owner.GID}, name: name}, noFile)
}

func hasFile(layers fstree.Overlay, name string) bool {
	return slices.ContainsFunc(layers, func(d *fstree.Dir) bool {
		e, _ := d.Lstat(name)
		return e.Exists() && !e.IsWhiteout()
	})
}

func (d *differ) diffSubdir(parent dirPair, r *record, holder, oldHolder *fstree.Dir) (err error) {
	dir := dirPair{record: r, path: parent.path.beneath(r.name), pathLength: parent.pathLength + len(r.name) + 1}
	if dir.now, err = parent.now.enter(r.name); err != nil {
		return holder.ErrorAt(r.name, err)
	}
	defer dir.now.layers.Close()
	if dir.old, err = parent.old.enter(r.name); err != nil {
		return oldHolder.ErrorAt(r.name, err)
	}
	defer dir.old.layers.Close()
	// Through the open directory, which is unlocked.
	r.xattrs, err = cmp.Or(dir.now.layers...).Xattrs("", fstree.AllXattrs)
	if err == nil {
		r.xattrs, err = d.xattrsInLayer(parent.now.layers, r.name, r.xattrs)
	}
	isSame := false
	if err == nil {
		isSame, err = hasSameMetadata(r, oldHolder)
	}
	if err != nil {
		return holder.ErrorAt(r.name, err)
	}
	dir.isCopiedUp = r.xattrs.IsCopiedUp()
	if d.enter(r); dir.now.hidesLower && !dir.old.hidesLower {
		dir.old, r.xattrs, isSame = side{hidesLower: true}, r.xattrs.WithOpaque(), false
	}
	if !isSame {
		err = d.layer.flush()
	}
	if err != nil {
		return holder.ErrorAt(r.name, err)
	}
	return d.diffDir(dir)
}

// diffFile deals with anything but a directory. sources are those of the old layer that has the name.
func (d *differ) diffFile(dir dirPair, r *record, holder, oldHolder *fstree.Dir, sources fingerprints) error {
	convert := func(found fstree.Xattrs) (fstree.Xattrs, error) {
		return d.xattrsInLayer(dir.now.layers, r.name, found)
	}
	if r.Links > 1 && holder == dir.now.layers[0] {
		return d.linked.scanner.readFile(holder, r, convert, d.linked.add)
	}
	r.Links = 1
	source := dir.path.ofFile(r)
	if sources.has(source) {
		return nil
	}
	return new(scanner).readFile(holder, r, convert, func(r *record, content int) error {
		if isSame, err := d.isSameFile(r, content, oldHolder); isSame || err != nil {
			return err
		}
		if d.sources != nil {
			if d.copied = append(d.copied, source); content != noFile {
				if err := cleanMappedPages(content); err != nil {
					return err
				}
			}
		}
		return d.layer.add(r, content)
	})
}

func (d *differ) isSameFile(r *record, content int, oldHolder *fstree.Dir) (bool, error) {
	if isSame, err := hasSameMetadata(r, oldHolder); !isSame || content == noFile {
		return isSame, err
	}
	old, err := oldHolder.OpenFile(r.name)
	if err != nil {
		return false, err
	}
	defer unix.Close(old)
	return d.copier.Equal(content, old, 0, r.Size)
}

// hasSameMetadata compares a record with the entry of that name in a directory, which may be nil.
func hasSameMetadata(r *record, d *fstree.Dir) (bool, error) {
	e, err := d.Lstat(r.name)
	if e.Mode != r.Mode || e.UID != r.UID || e.GID != r.GID || e.Mtime != r.Mtime || e.Target != r.Target || e.Rdev != r.Rdev || !e.IsDir() && e.Size != r.Size {
		return false, err
	}
	xattrs, err := d.Xattrs(r.name, fstree.AllXattrs)
	return maps.Equal(xattrs.WithoutMarks(), r.xattrs.WithoutMarks()) && xattrs.IsCopiedUp() == r.xattrs.IsCopiedUp(), err
}

// xattrsInLayer returns the attributes that an entry of the new side is to have in the result.
func (d *differ) xattrsInLayer(parent fstree.Overlay, name string, found fstree.Xattrs) (fstree.Xattrs, error) {
	converted := d.convertXattrs(found)
	if d.fromPlain || d.toPlain || !found.IsCopiedUp() {
		return converted, nil
	}
	isCopiedUp, err := parent.WasCopiedUp(name)
	if isCopiedUp {
		converted = converted.WithCopiedUp()
	}
	return converted, err
}

func (d *differ) convertXattrs(found fstree.Xattrs) fstree.Xattrs {
	switch {
	case d.fromPlain:
		return found.Escaped()
	case d.toPlain:
		return found.Unescaped()
	}
	return found.WithoutMarks()
}

// partialTree emits some of a tree's entries, with only the directories that lead to them.
type partialTree struct {
	// scanner groups the names of a file, and has the function that takes the records.
	scanner *scanner
	// pending are the directories that have been entered, but not yet emitted.
	pending []*record
}

func (t *partialTree) enter(dir *record) { t.pending = append(t.pending, dir) }

func (t *partialTree) flush() error {
	for _, dir := range t.pending {
		if err := t.scanner.emit(dir, noFile); err != nil {
			return err
		}
	}
	t.pending = nil
	return nil
}

func (t *partialTree) add(r *record, content int) error {
	if err := t.flush(); err != nil {
		return err
	}
	return t.scanner.emit(r, content)
}

func (t *partialTree) leave() error {
	if len(t.pending) == 0 {
		return t.scanner.emit(&record{}, noFile)
	}
	t.pending = t.pending[:len(t.pending)-1]
	return nil
}
