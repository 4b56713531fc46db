package snapshot

import (
	"errors"
	"os"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

type copyRequest struct {
	Files, Source, Dest, Pool safejson.Name
	Stacks                    stack.Set
}

// Copy makes dest, a directory that does not exist, a tree like source.
func Copy(source, dest string) error { return Flatten(source, source, dest, "", nil) }

// Flatten is [Copy] for a box's files, or a directory in them, where the copy must do without shared layers.
// stacks are those of the files. In the copy, each directory has what its layers showed.
func Flatten(files, source, dest string, pool stack.Pool, stacks stack.Set) error {
	_, err := copyJob(copyRequest{safejson.Name(files), safejson.Name(source), safejson.Name(dest), safejson.Name(pool), stacks})
	return describe("copy", err)
}

func copyTree(r copyRequest, _ []*os.File) (struct{}, error) {
	syncer := fstree.Syncer{Deferred: true}
	return struct{}{}, inNewDirs([]string{string(r.Dest)}, func() error {
		err := build(string(r.Dest), &syncer, func(b *builder) error {
			s := newScanner(nil, b.addCopy)
			for path, base := range r.Stacks {
				if err := s.divertUpper(string(r.Files)+"/"+path, func(parent *fstree.Dir, top *record) error {
					isPrivate, whole := store.IsPrivateDir(path), &partialTree{scanner: s}
					now, old, err := openSides(parent, top.name, stack.Pool(r.Pool).Trees(base), nil, isPrivate)
					if err != nil {
						return err
					}
					return (&differ{layer: whole, linked: whole, toPlain: isPrivate, hasAllLayers: true}).diffTop(now, old, top.name, top.Entry)
				}); err != nil {
					return err
				}
			}
			return s.scan(string(r.Source))
		})
		return errors.Join(err, syncer.Finish())
	})
}
