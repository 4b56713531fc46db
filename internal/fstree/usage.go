package fstree

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// MinEntrySize is the least that a name counts for, so that empty files count too.
	MinEntrySize = 512
	// Unmeasurable is the usage of a tree that is too deep or keeps moving, and so could hide any amount.
	Unmeasurable = 1 << 61

	usageAttempts = 3
)

// DiskUsage returns the space that a tree takes, with hard links counted once. The tree may be changing.
// With unlock, it unlocks the directories that the caller cannot list. After an error it returns what it had counted.
// A [Crew] does the work.
func DiskUsage(path string, unlock bool) (int64, error) {
	top, err := lstatWithoutTarget(unix.AT_FDCWD, path)
	if err == nil && !top.Exists() {
		err = unix.ENOENT
	}
	if err != nil {
		return 0, ErrorAt(path, err)
	}
	options := Options{OneMount: true}
	if unlock {
		options.UnlockDirs = ToList
	}
	for range usageAttempts {
		u := usage{counted: map[FileID]bool{}}
		u.add(top)
		d, err := OpenDir(path, options)
		if isGone(err) {
			return u.total, nil
		} else if err == nil {
			d.tree.crew = NewCrew()
			err = d.visitAndClose(u.visit)
		}
		if errors.Is(err, ErrTooDeep) {
			break
		} else if !errors.Is(err, ErrMoved) {
			return u.total, err
		}
	}
	return Unmeasurable, nil
}

// IsSmallerThan reports whether [DiskUsage] would be less than a size. It reads no more of the tree than that takes,
// and counts what the caller cannot list as empty.
func IsSmallerThan(path string, size int64) bool {
	d, err := OpenDir(path, Options{OneMount: true})
	if err != nil {
		return true
	}
	defer func() { _ = d.Close() }()
	u := usage{counted: map[FileID]bool{}}
	return u.addUntil(size, d) == nil
}

// addUntil fails once the total has reached a size.
func (u *usage) addUntil(size int64, d *Dir) error {
	err := d.EachName(func(name string) error {
		e, _ := lstatWithoutTarget(d.fd, name)
		if u.add(e); u.total >= size || d.depth == levelsKeptOpen {
			return unix.EFBIG
		} else if !e.IsDir() {
			return nil
		}
		child, err := d.Enter(name)
		if err != nil {
			return err
		}
		defer func() { _ = child.Close() }()
		return u.addUntil(size, child)
	})
	if errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

type usage struct {
	mutex   sync.Mutex
	total   int64
	counted map[FileID]bool
}

func (u *usage) visit(parent *Dir, name string) error {
	e, err := lstatWithoutTarget(parent.fd, name)
	if !e.Exists() {
		return parent.ErrorAt(name, err)
	}
	if u.add(e); e.IsDir() {
		return parent.visitEntriesOf(name, u.visit)
	}
	return nil
}

func (u *usage) add(e Entry) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if !e.IsDir() && e.Links > 1 {
		if u.counted[e.ID()] {
			e.Blocks = 0
		}
		u.counted[e.ID()] = true
	}
	u.total += max(e.Blocks*512, MinEntrySize)
}
