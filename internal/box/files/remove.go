package files

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Remove removes a file, a link or an empty directory or, if recursive is set, a whole tree. It enters no
// mount, so a share inside the tree is left whole, and ends the removal with an error.
func (f *FS) Remove(target string, recursive bool) (err error) {
	defer addVerb(&err, "remove")
	return f.remove(target, recursive)
}

func (f *FS) remove(target string, recursive bool) error {
	parent, name, err := f.enterParentOfEntry(target)
	if err != nil {
		return err
	}
	w := f.newWalker(parent, ".")
	w.openDir(w.root, w.dir, ".", unix.O_PATH, 0)
	full, err := w.unlinkAll(".", []string{name})
	switch {
	case err != nil || len(full) == 0:
		return explainMountPoint(err)
	case !recursive:
		return f.errorHere(explainedError{"the directory is not empty; -r removes it with all that is in it", unix.ENOTEMPTY})
	}
	return explainMountPoint(w.removeTree(name))
}

// enterParentOfEntry opens as f.dir the directory that holds an existing entry, which may be a link. It returns that directory and the entry's name.
func (f *FS) enterParentOfEntry(target string) (parent, name string, err error) {
	f.setSubject(target)
	existing, err := f.lookup(unix.AT_FDCWD, target, 0)
	if err != nil {
		return "", "", err
	}
	existing.close()
	if parent, name = path.Split(strings.TrimRight(target, "/")); !isName(name) {
		return "", "", f.errorHere(errors.New("the path must end with a name, and not with . or .. or be /"))
	}
	return parent, name, f.enter(unix.AT_FDCWD, parent, false)
}

// removeTree removes a directory beneath w.root, which the kernel has refused to remove only because it is not empty.
func (w *walker) removeTree(dir string) error {
	err := w.emptyDir(dir)
	if err == nil {
		w.listed = path.Dir(dir)
		w.setSubject(path.Join(w.source, dir))
		w.openInTree(w.dir, w.listed, unix.O_PATH)
		w.call(unix.SYS_UNLINKAT, w.dir, path.Base(dir), unix.AT_REMOVEDIR)
		err = w.run()
	}
	if errors.Is(err, unix.ENOENT) { // a command has removed it meanwhile
		w.listed, err = ".", nil
	}
	return err
}

func (w *walker) emptyDir(dir string) error {
	names, err := w.list(dir)
	if err != nil {
		return err
	}
	full, err := w.unlinkAll(dir, names)
	for i := 0; err == nil && i < len(full); i++ {
		err = w.removeTree(path.Join(dir, full[i]))
	}
	return err
}

// unlinkAll removes entries of w.dir, which is the tree's dir. It returns those that are directories with something in them.
func (w *walker) unlinkAll(dir string, names []string) (full []string, err error) {
	for some := range slices.Chunk(names, lookupBatch) {
		isFull := make([]int, len(some))
		for i, name := range some {
			mark := w.plan.NewSlot()
			removeDir := func() {
				w.try(func() { w.call(unix.SYS_UNLINKAT, w.dir, name, unix.AT_REMOVEDIR) }, unix.ENOTEMPTY, func() { w.plan.Copy(1, mark) })
			}
			w.setSubject(path.Join(w.source, dir, name))
			w.try(func() { // a command may have removed it meanwhile
				w.try(func() { w.call(unix.SYS_UNLINKAT, w.dir, name, 0) }, unix.EISDIR, removeDir)
			}, unix.ENOENT, func() {})
			w.plan.FetchValue(mark, &isFull[i])
		}
		if err := w.run(); err != nil {
			return nil, err
		}
		for i, name := range some {
			if isFull[i] == 1 {
				full = append(full, name)
			}
		}
	}
	return full, nil
}

// explainMountPoint words the EBUSY with which the kernel refuses to remove or rename one.
func explainMountPoint(err error) error {
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w: it is a shared or protected path, or one of the box's own directories", err)
	}
	return err
}
