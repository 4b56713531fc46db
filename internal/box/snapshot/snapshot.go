// Package snapshot saves, restores and copies a box's files. Nothing may change them meanwhile.
//
// A tree comes back with its owners, modes, modification times, extended attributes, hard links,
// holes and special files. A scanner turns a tree into records, and a builder turns records into a tree.
// [Save] stores the scanner's records, [Restore] gives stored ones to the builder, and [Copy] joins the two directly.
// The stored format is in docs/formats.md.
package snapshot

import (
	"fmt"
	"os"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

var (
	saveJob    = newJob("save", save)
	restoreJob = newJob("restore", func(saved, dest, _ string) error { return restore(saved, dest) })
	copyJob    = newJob("copy", func(source, dest, _ string) error { return copyTree(source, dest) })
)

// Save makes dest, a directory that does not exist, a snapshot of the tree at source. What has not
// changed since previous is shared with it and not copied. previous is "", or the snapshot that the
// tree was last saved to or restored from. The snapshot is on disk when Save returns.
func Save(source, dest, previous string) error { return saveJob(source, dest, previous) }

// Restore makes dest, a directory that does not exist, a tree like the one that was saved.
func Restore(saved, dest string) error { return restoreJob(saved, dest, "") }

// Copy makes dest, a directory that does not exist, a tree like source.
func Copy(source, dest string) error { return copyJob(source, dest, "") }

type operation func(source, dest, previous string) error

// newJob returns an operation that runs as the files' owner. It makes dest for fill, and removes it again if fill fails.
func newJob(verb string, fill operation) operation {
	type request struct{ Source, Dest, Previous safejson.Name }
	job := asowner.Job("snapshot-"+verb, func(r request, _ []*os.File) (none struct{}, err error) {
		if err := os.Mkdir(string(r.Dest), 0o700); err != nil {
			return none, textfile.Plain(err)
		}
		if err = fill(string(r.Source), string(r.Dest), string(r.Previous)); err != nil {
			_ = fstree.Remove(string(r.Dest)) // the first error is the one to report
		}
		return none, err
	})
	return func(source, dest, previous string) error {
		if _, err := job(request{safejson.Name(source), safejson.Name(dest), safejson.Name(previous)}); err != nil {
			return fmt.Errorf("%s the files: %w", verb, err)
		}
		return nil
	}
}

func copyTree(source, dest string) error {
	var copier fstree.Copier
	return build(dest, func(b *builder) error {
		return scan(source, nil, func(r *record, content int) error {
			return b.add(r, func(fd int) error { return copier.Copy(fd, content, r.Size) })
		})
	})
}
