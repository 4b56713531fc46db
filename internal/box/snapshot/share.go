package snapshot

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// stacksName is the file in which a snapshot lists its shared layers.
const stacksName = "layers.json"

// entryCost is what a layer's size counts for each name in it.
const entryCost = 4096

// upper is one of the directories of [store.ListUppers], with what is to be made of it.
type upper struct {
	Path string
	// Base is what the box sees beneath it. The new layer, NewID, goes on top of Kept.
	Base, Kept stack.Stack
	NewID      string
}

type shareRequest struct {
	Files, Dest, Previous, Pool safejson.Name
	Uppers                      []upper
}

// Share is [Save] for a box that can have overlays. What is new in its directories becomes shared layers, and only
// the rest is stored in dest. The lease gets those layers, and must be kept until dest has its lasting name.
func Share(files, dest, previous string, lease *stack.Lease) error {
	request := shareRequest{Files: safejson.Name(files), Dest: safejson.Name(dest), Previous: safejson.Name(previous), Pool: safejson.Name(lease.Pool)}
	paths, err := store.ListUppers(files)
	for i := 0; err == nil && i < len(paths); i++ {
		var u upper
		if u, err = planUpper(files, paths[i], lease); err == nil {
			request.Uppers = append(request.Uppers, u)
		}
	}
	var stacks stack.Set
	if err == nil {
		stacks, err = shareJob(request)
	}
	for _, u := range request.Uppers {
		if !slices.Contains(stacks.IDs(), u.NewID) {
			err = errors.Join(err, asowner.Remove(lease.Pool.Dir(u.NewID)))
		}
	}
	for _, u := range request.Uppers {
		if saved := stacks[u.Path]; err == nil && len(saved) > 0 {
			_ = stack.Write(files+"/"+u.Path+stack.SavedSuffix, saved, fstree.NoSync) // without it, the next snapshot is only slower
		}
	}
	return describe("save", err)
}

// planUpper picks the layers that a directory's next one goes on. Only a stack that has shown an earlier state of this
// very directory will do, since a name that the directory lacks must then be missing from the image or the host too.
func planUpper(files, path string, lease *stack.Lease) (u upper, err error) {
	u.Path = path
	if u.Base, err = stack.Read[stack.Stack](files + "/" + path + stack.BaseSuffix); err == nil {
		_, err = lease.Add(u.Base)
	}
	if err != nil {
		return u, err
	}
	saved, _ := stack.Read[stack.Stack](files + "/" + path + stack.SavedSuffix)
	if saved, _ = lease.Add(saved); saved.Common(u.Base) == len(saved) { // its other layers have gone with their snapshots
		saved = u.Base
	}
	u.Kept = saved.WithoutSmallTop().WithRoomFor(0)
	u.NewID, err = lease.Create()
	return u, err
}

// sharer makes the layers of one snapshot.
type sharer struct {
	*saver
	pool   stack.Pool
	stacks stack.Set
}

func share(r shareRequest, _ []*os.File) (stack.Set, error) {
	s := &sharer{pool: stack.Pool(r.Pool), stacks: stack.Set{}}
	err := inNewDirs([]string{string(r.Dest)}, func() error {
		return save(string(r.Files), string(r.Dest), string(r.Previous), layeredVersion, func(saver *saver, index *scanner) error {
			s.saver = saver
			for _, u := range r.Uppers {
				err := index.divertUpper(string(r.Files)+"/"+u.Path, func(parent *fstree.Dir, top *record) error { return s.shareUpper(u, index, parent, top) })
				if err != nil {
					return err
				}
			}
			if err := index.scan(string(r.Files)); err != nil {
				return err
			}
			return errors.Join(writeAndSync(string(r.Dest)+"/"+stacksName, s.stacks, &s.syncer), s.syncer.AddPath(string(s.pool)))
		})
	})
	if err != nil {
		return nil, err
	}
	return s.stacks, nil
}

// shareUpper puts what is new in a directory into a layer, and gives the index the rest.
func (s *sharer) shareUpper(u upper, index *scanner, parent *fstree.Dir, top *record) error {
	// An ordinary directory would show the attributes that are meant for overlayfs, so those take a layer, even an empty one.
	needsOverlay, watched := false, *index
	watched.emit = func(r *record, content int) error {
		needsOverlay = needsOverlay || r.xattrs.NeedOverlay()
		return index.emit(r, content)
	}
	size, err := s.buildLayer(u, &watched, parent, top)
	if lower := u.Kept.WithRoomFor(size); err == nil && len(lower) < len(u.Kept) { // only now is its size known
		u.Kept = lower
		if err = fstree.Remove(s.pool.Tree(u.NewID)); err == nil {
			size, err = s.buildLayer(u, newScanner(nil, func(*record, int) error { return nil }), parent, top)
		}
	}
	saved := slices.Clone(u.Kept)
	if size > 0 || needsOverlay && store.IsPrivateDir(u.Path) && len(saved) == 0 {
		saved = append(saved, stack.Layer{ID: u.NewID, Size: max(size, entryCost)})
	}
	if len(saved) > 0 {
		s.stacks[u.Path] = saved
	}
	return err
}

// buildLayer makes the new layer, and returns its size. index gets the files with several names.
func (s *sharer) buildLayer(u upper, index *scanner, parent *fstree.Dir, top *record) (size int64, err error) {
	common, isPrivate := u.Base.Common(u.Kept), store.IsPrivateDir(u.Path)
	d := &differ{linked: &partialTree{scanner: index}, fromPlain: isPrivate && len(u.Base) == 0, hasAllLayers: common == 0}
	if s.trustCtimes {
		d.sources = []fingerprints{}
		for _, layer := range slices.Backward(u.Kept[common:]) {
			d.sources = append(d.sources, readSources(s.pool.Dir(layer.ID)))
		}
	}
	if err := os.Mkdir(s.pool.Tree(u.NewID), 0o700); err != nil {
		return 0, textfile.Plain(err)
	}
	size = -entryCost // the top does not count
	err = build(s.pool.Tree(u.NewID), &s.syncer, func(b *builder) error {
		d.layer = &partialTree{scanner: newScanner(nil, func(r *record, content int) error {
			if !r.endsDir() {
				size += max(r.Blocks*512, entryCost)
			}
			return b.addCopy(r, content)
		})}
		now, old, err := openSides(parent, top.name, s.pool.Trees(u.Base[common:]), s.pool.Trees(u.Kept[common:]), isPrivate && common == 0)
		if err != nil {
			return err
		}
		return d.diffTop(now, old, top.name, top.Entry)
	})
	if err == nil && size > 0 {
		err = writeSources(s.pool.Dir(u.NewID), d.copied)
	}
	return size, cmp.Or(err, s.syncer.AddPath(s.pool.Dir(u.NewID)))
}

// openSides opens a directory with the layers beneath it as the new side, and other layers as the old.
// With isAll, neither side has anything beneath it.
func openSides(parent *fstree.Dir, name string, beneath, others []string, isAll bool) (now, old side, err error) {
	top, err := parent.Enter(name)
	layers := fstree.Overlay{top}
	for _, path := range slices.Concat(beneath, others) {
		if err == nil {
			top, err = fstree.OpenDir(path, fstree.Options{Frozen: true})
			layers = append(layers, top)
		}
	}
	if err != nil {
		layers.Close()
		return now, old, parent.ErrorAt(name, err)
	}
	return side{layers[:1+len(beneath)], isAll}, side{layers[1+len(beneath):], isAll}, nil
}

// writeAndSync stores a list of layers, and gives it to the syncer.
func writeAndSync[T stack.Stack | stack.Set](path string, list T, syncer *fstree.Syncer) error {
	if err := stack.Write(path, list, fstree.NoSync); err != nil {
		return err
	}
	return syncer.AddPath(path)
}

// Stacks returns the shared layers of a snapshot, if it has any.
func Stacks(saved string) (stack.Set, error) { return stack.Read[stack.Set](saved + "/" + stacksName) }
