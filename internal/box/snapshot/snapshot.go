// Package snapshot saves, restores and copies a box's files. Nothing may change them meanwhile.
//
// A tree comes back with its owners, modes, modification times, extended attributes, hard links,
// holes and special files. A scanner turns a tree into records, and a builder turns records into a tree.
// [Save] stores the scanner's records, [Restore] gives stored ones to the builder, and [Copy] joins the two directly.
//
// Where a box can have overlays, [Share] takes the place of Save. A differ (diff.go) then builds layers of what is new,
// and leaves only a few records to be stored and restored. The stored format is in docs/formats.md.
package snapshot

import (
	"fmt"
	"os"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// All the work is done as the files' owner.
var (
	saveJob    = asowner.Job("snapshot-save", saveTree)
	shareJob   = asowner.Job("snapshot-share", share)
	restoreJob = asowner.Job("snapshot-restore", restore)
	copyJob    = asowner.Job("snapshot-copy", copyTree)
)

// inNewDirs makes directories for fill, and removes them again if that fails.
func inNewDirs(paths []string, fill func() error) (err error) {
	made := 0
	for made < len(paths) && err == nil {
		if err = textfile.Plain(os.Mkdir(paths[made], 0o700)); err == nil {
			made++
		}
	}
	if err == nil {
		err = fill()
	}
	for i := 0; err != nil && i < made; i++ {
		_ = fstree.Remove(paths[i]) // the first error is the one to report
	}
	return err
}

func describe(verb string, err error) error {
	if err != nil {
		return fmt.Errorf("%s the files: %w", verb, err)
	}
	return nil
}

func namesOf(paths []string) (names []safejson.Name) {
	for _, path := range paths {
		names = append(names, safejson.Name(path))
	}
	return names
}
