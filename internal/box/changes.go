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

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// layer is one of the box's, with what is needed to read it.
type layer struct {
	sandbox.Layer
	tree changes.Tree
}

// withLayers does work on the layers of a locked box. base is its image, if it has one.
func (b *Box) withLayers(work func(layers []layer, base *image.Image) error) error {
	return b.locked(func() error {
		r, p, err := b.read()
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
		var layers []layer
		for _, l := range r.Layers {
			tree := l.Tree(b.dir, root, b.since())
			// A layer is made at the box's first start with these files.
			if _, err := os.Lstat(cmp.Or(tree.Manifest, tree.Upper)); !errors.Is(err, os.ErrNotExist) {
				layers = append(layers, layer{l, tree})
			}
		}
		return work(layers, base)
	})
}

// Diff lists what has changed in the box since it was made, at or beneath dir. Each path is the
// absolute one inside. Dir is the host's directory for a change to a --cow share, and otherwise empty.
func (b *Box) Diff(dir string) ([]changes.Change, error) {
	found := []changes.Change{}
	err := b.withLayers(func(layers []layer, _ *image.Image) error {
		return b.whileStill(func() error {
			for _, l := range layers {
				listed, err := changes.List(l.tree)
				if err != nil {
					return err
				}
				for _, change := range listed {
					made := change.Type == "directory" && change.Kind != changes.Deleted && slices.Contains(l.Made, change.Path)
					if change.Path, change.Dir = path.Join(l.Inside, change.Path), l.Host; !made && view.Within(change.Path, dir) {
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

// Patch writes the changes as a unified diff. With a dir other than /, which must be one that the box
// keeps by itself, it writes those in it, named from there.
func (b *Box) Patch(dir string, out io.Writer) error {
	// A slow reader must not keep the box frozen.
	patch, err := os.Create(temporaryIn(b.dir))
	if err != nil {
		return textfile.Plain(err)
	}
	defer patch.Close()
	_ = os.Remove(patch.Name())
	err = b.withLayers(func(layers []layer, _ *image.Image) error {
		var tops []string
		for _, l := range layers {
			tops = append(tops, l.Inside)
		}
		if dir != "/" && !slices.Contains(tops, dir) {
			return fmt.Errorf("a patch is for the whole box, or for one of: %s", strings.Join(tops, ", "))
		}
		return b.whileStill(func() (err error) {
			spool := &boundedWriter{patch, maxPatch}
			for _, l := range layers {
				if dir == "/" {
					l.tree.Prefix = l.Inside[1:]
				}
				if dir == "/" || dir == l.Inside {
					err = errors.Join(err, changes.Patch(spool, l.tree))
				}
			}
			return err
		})
	})
	if err == nil {
		_, err = io.Copy(changes.EscapeForTerminal(out), io.NewSectionReader(patch, 0, 1<<62))
	}
	return err
}

// maxPatch bounds what a patch takes of the host's disk. It shows a file once for each hard link,
// and those cost the box next to nothing.
const maxPatch = 1 << 30

type boundedWriter struct {
	to   io.Writer
	left int
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	if w.left -= len(data); w.left < 0 {
		return 0, fmt.Errorf("the patch is larger than the limit of %d GiB", maxPatch>>30)
	}
	return w.to.Write(data)
}

// Apply writes the changes in the box's --cow shares to the host, over conflicts if forced, and
// returns them. It ends the box's processes, since the directory beneath an overlay must not change.
func (b *Box) Apply(force bool, say event.Sink) (applied []changes.Change, err error) {
	applied = []changes.Change{}
	if _, p, err := b.read(); err != nil || len(p.Cow) == 0 {
		return nil, errors.Join(err, fmt.Errorf("box %s has no --cow directory to apply changes to", b.Name))
	}
	write := changes.Apply
	if force {
		write = changes.Overwrite
	}
	err = b.withLayers(func(layers []layer, _ *image.Image) error {
		var trees []changes.Tree
		for _, l := range layers {
			if l.Host != "" {
				l.tree.Say = say
				trees = append(trees, l.tree)
			}
		}
		return b.whileStopped("apply", func() error {
			written, err := write(trees)
			if kept, ok := errors.AsType[*changes.KeptError](err); ok && len(kept.Conflicts) > 0 {
				return &Error{Code: Conflict, Text: err.Error()}
			} else if err != nil {
				return err
			}
			applied = append(applied, written...)
			return b.forgetChanges()
		})
	})
	return applied, err
}

// forgetChanges lets the box see its --cow shares as they are now.
func (b *Box) forgetChanges() error {
	doomed := temporaryIn(b.dir)
	if err := os.Rename(b.path(sandbox.CowDir), doomed); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(writeSince(b.path(sandbox.FilesDir)), snapshot.Remove(doomed))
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
		return b.whileStill(func() error {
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
