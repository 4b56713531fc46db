package box

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// replace calls build to make a directory, puts that at path in one step, and discards the old one.
// around, if set, is given that step to run, and may stop the box for it.
func (b *Box) replace(path string, build func(dir string) error, around func(exchange func() error) error) error {
	if _, err := b.removeLeftovers(); err != nil {
		return err
	}
	fresh := unfinishedPath(b.dir.Path)
	exchange := func() error {
		err := unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE)
		if errors.Is(err, fs.ErrNotExist) {
			err = unix.Rename(fresh, path)
		}
		if err != nil {
			return fmt.Errorf("replace %s: %w", path, err)
		}
		return syncDir(filepath.Dir(path))
	}
	err := build(fresh)
	if err == nil && around != nil {
		err = around(exchange)
	} else if err == nil {
		err = exchange()
	}
	if _, statErr := os.Lstat(fresh); statErr != nil {
		return err
	}
	return errors.Join(err, b.discard(fresh))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return textfile.Plain(err)
	}
	defer dir.Close()
	return dir.Sync()
}

// flatten gives a stopped box its own copy of what shared layers show beneath a part of its store, such as
// [store.FilesDir]. It reports whether there were any.
func (b *Box) flatten(part string) (hadLayers bool, err error) {
	all, err := store.ReadStacks(b.filesDir())
	stacks := stack.Set{}
	for path, layers := range all {
		if hostpath.Within(store.FilesDir+"/"+path, part) {
			stacks[path] = layers
		}
	}
	if err != nil || len(stacks) == 0 {
		return false, err
	}
	b.release(stacks.IDs())
	return true, b.replace(b.dir.Entry(part), func(dir string) error {
		return snapshot.Flatten(b.filesDir(), b.dir.Entry(part), dir, stack.DefaultPool(), stacks)
	}, nil)
}
