package fstree

import (
	"errors"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Remove removes a file or a whole tree, whatever its depth and the modes of its directories. It stops
// at a mount point. It is no error if there is nothing to remove. A [Crew] does the work.
func Remove(path string) error {
	if isDir, err := removeUnlessFull(unix.AT_FDCWD, path); !isDir {
		return ErrorAt(path, err)
	}
	parent, name := filepath.Split(filepath.Clean(path))
	if name == "" || name == "." || name == ".." {
		return ErrorAt(path, unix.EINVAL)
	}
	d, err := OpenDir(parent+".", Options{})
	if err != nil {
		return err
	}
	defer unix.Close(d.fd)
	d.name = filepath.Dir(parent)
	return d.remove(name, NewCrew)
}

// Remove is [Remove] for an entry of this directory, on the caller's thread alone.
func (d *Dir) Remove(name string) error { return d.remove(name, func() *Crew { return nil }) }

func (d *Dir) remove(name string, newCrew func() *Crew) error {
	parent := &Dir{tree: &tree{Options: Options{OneMount: true, UnlockDirs: ToModify}}, parent: d.parent, name: d.name, fd: d.fd}
	for {
		var r remover
		parent.tree.crew = newCrew()
		if err := r.remove(parent, name); !r.movedUp.Load() || !errors.Is(err, unix.ENOTEMPTY) {
			return err
		}
	}
}

// remover makes one pass over a tree. It has no limit on depth, since it moves deep directories up to the top for the next pass.
type remover struct {
	top     atomic.Pointer[Dir]
	movedUp atomic.Bool
}

func (r *remover) remove(parent *Dir, name string) error {
	if isDir, err := removeUnlessFull(parent.fd, name); !isDir {
		return parent.ErrorAt(name, err)
	}
	if parent.depth == levelsKeptOpen {
		return parent.ErrorAt(name, r.moveUp(parent, name))
	}
	err := parent.visitEntriesOf(name, func(d *Dir, name string) error {
		r.top.CompareAndSwap(nil, d)
		return r.remove(d, name)
	})
	if err != nil {
		return err
	}
	if err := unix.Unlinkat(parent.fd, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOENT) {
		return parent.ErrorAt(name, err)
	}
	return nil
}

// removeUnlessFull removes anything but a directory that has to be emptied first, which it reports.
func removeUnlessFull(dir int, name string) (isFullDir bool, err error) {
	err = unix.Unlinkat(dir, name, 0)
	if errors.Is(err, unix.EISDIR) {
		return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) != nil, nil
	} else if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return false, err
}

func (r *remover) moveUp(parent *Dir, name string) error {
	d, err := parent.Enter(name) // moving a directory takes the right to write to it
	if err != nil {
		return err
	}
	r.movedUp.Store(true)
	return errors.Join(unix.Renameat(parent.fd, name, r.top.Load().fd, TemporaryName()), d.Close())
}
