package box

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
)

// layer is a directory of the box's changes, with what is needed to read it.
type layer struct {
	store.Layer
	tree changes.Tree
}

// withLayers locks the box, and does work on its layers. base is its image, if it has one.
func (b *Box) withLayers(work func(layers []layer, base *image.Image) error) error {
	return b.locked(func() error {
		r, p, err := b.dir.Read()
		if err != nil {
			return err
		}
		var base *image.Image
		root := []string{r.Paths[p.Rootfs]}
		if r.Image != "" {
			if base, err = image.Open(r.Image, nil); err != nil {
				return err
			}
			defer base.Close()
			root = nil
			for _, dir := range base.Layers {
				root = append(root, filepath.Join(base.Dir, dir))
			}
		}
		stacks, err := store.ReadStacks(b.filesDir())
		if err != nil {
			return err
		}
		var layers []layer
		for _, l := range r.Layers {
			tree := l.Tree(b.dir.Path, root, b.since())
			tree.Repo, tree.Shared = r.RepoTop(p), stack.DefaultPool().Trees(stacks[strings.TrimPrefix(l.Path, store.FilesDir+"/")])
			// A layer does not exist until the box has started with its present files.
			if _, err := os.Lstat(cmp.Or(tree.Manifest, tree.Upper)); !errors.Is(err, os.ErrNotExist) {
				layers = append(layers, layer{l, tree})
			}
		}
		return work(layers, base)
	})
}

// Diff lists what has changed in the box since it was made, at or beneath dir. Each change has its
// absolute path in the box. Its Dir is the host's directory for a change to a --cow share, and otherwise empty.
func (b *Box) Diff(dir string) ([]changes.Change, error) {
	found := []changes.Change{}
	err := b.withLayers(func(layers []layer, _ *image.Image) error {
		return b.whileFrozen(func() error {
			for _, l := range layers {
				listed, err := changes.List(l.tree)
				if err != nil {
					return err
				}
				for _, change := range listed {
					isMountPoint := change.Type == "directory" && change.Kind != changes.Deleted && slices.Contains(l.Made, change.Path)
					if change.Top = l.Inside; len(dir) > len(l.Inside) {
						change.Top = dir
					}
					if change.Path, change.Dir = path.Join(l.Inside, change.Path), l.Host; !isMountPoint && hostpath.Within(change.Path, dir) {
						found = append(found, change)
					}
				}
			}
			return nil
		})
	})
	slices.SortFunc(found, func(x, y changes.Change) int { return strings.Compare(x.Path, y.Path) })
	return found, err
}

// Apply writes the selected changes in the box's --cow shares to the host, and returns them. With force it
// overwrites conflicts. It ends the box's processes, since the directory beneath an overlay must not change.
func (b *Box) Apply(selection changes.Selection, force bool, events event.Sink) (applied []changes.Change, err error) {
	applied = []changes.Change{}
	if _, p, err := b.dir.Read(); err != nil || len(p.Cow) == 0 {
		return nil, errors.Join(err, fmt.Errorf("box %s has no --cow directory to apply changes to", b.Name))
	}
	err = b.withLayers(func(layers []layer, _ *image.Image) error {
		var trees []changes.Tree
		for _, l := range layers {
			if l.Host != "" {
				l.tree.Events = events
				trees = append(trees, l.tree)
			}
		}
		if !selection.IsAll() { // a mistyped path must not end the box's processes
			if err := b.whileFrozen(func() error { return changes.CheckSelection(trees, selection) }); err != nil {
				return err
			}
		}
		return b.whileStopped("apply", func() error {
			if !selection.IsAll() {
				if err := b.unshare(trees); err != nil {
					return err
				}
			}
			written, left, err := changes.ApplyPart(trees, selection, force)
			if kept, ok := errors.AsType[*changes.KeptError](err); ok && len(kept.Conflicts) > 0 {
				return &protocol.Error{Code: protocol.Conflict, Text: err.Error()}
			} else if err != nil {
				return err
			}
			if applied = append(applied, written...); left > 0 {
				events.Emit(event.ChangesRemain{Count: left, Command: "lockrun box apply " + b.Name})
				return nil
			}
			return b.forgetChanges()
		})
	})
	return applied, err
}

// unshare prepares for the apply of a part, which takes what it writes out of the upper layers.
func (b *Box) unshare(trees []changes.Tree) error {
	_, err := b.flatten(store.CowDir)
	for i := range trees {
		trees[i].Shared = nil
		_ = os.Remove(trees[i].Upper + stack.SavedSuffix) // the next snapshot would take those names for deleted
	}
	return err
}

// forgetChanges lets the box see its --cow shares as they are now.
func (b *Box) forgetChanges() error {
	b.releaseFiles()
	doomed := unfinishedPath(b.dir.Path)
	if err := os.Rename(b.dir.Entry(store.CowDir), doomed); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(writeSince(b.filesDir()), b.discard(doomed))
}

// Commit stores the box's root filesystem, without its shared paths, as an image, and returns its ID.
func (b *Box) Commit(ref string) (id string, err error) {
	err = b.withLayers(func(layers []layer, base *image.Image) error {
		i := slices.IndexFunc(layers, func(l layer) bool { return l.Inside == "/" })
		if i < 0 {
			return fmt.Errorf("box %s has no root filesystem of its own to commit: that takes --image or --rootfs; lockrun box export saves its files", b.Name)
		}
		if base == nil {
			base = &image.Image{}
		}
		return b.whileFrozen(func() error {
			reader, writer := io.Pipe()
			written := make(chan error, 1)
			go func() {
				err := changes.WriteLayer(writer, layers[i].tree, base.ID == "")
				writer.CloseWithError(err)
				written <- err
			}()
			id, err = image.Commit(ref, base.ID, reader, base.Config)
			_ = reader.Close() // it cannot fail
			<-written          // its error has reached Commit
			return err
		})
	})
	return id, err
}
