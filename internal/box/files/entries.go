package files

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// Entry describes a file as `lockrun box stat` shows it. Its ids are those that the box sees.
type Entry struct {
	Name safejson.Name `json:"name"`
	Type string        `json:"type"`
	Size int64         `json:"size"`
	// Mode has the permissions, with the setuid, setgid and sticky bits.
	Mode     uint32        `json:"mode"`
	Modified time.Time     `json:"modified"`
	UID      uint32        `json:"uid"`
	GID      uint32        `json:"gid"`
	Target   safejson.Name `json:"target,omitempty"`
}

// lastSecond ends the year 9999. JSON has no form for a later time, which a command can give a file.
const lastSecond = 253402300799

func (f *openFile) entry(name string) Entry {
	e := Entry{
		Name: safejson.Name(name), Type: "device", Size: f.Size, Mode: f.Perm(), UID: f.UID, GID: f.GID,
		Modified: time.Unix(min(max(f.Mtime.Sec, time.Time{}.Unix()), lastSecond), f.Mtime.Nsec).UTC(),
	}
	switch f.Type() {
	case unix.S_IFREG:
		e.Type = "file"
	case unix.S_IFDIR:
		e.Type = "directory"
	case unix.S_IFIFO:
		e.Type = "fifo"
	case unix.S_IFSOCK:
		e.Type = "socket"
	case unix.S_IFLNK:
		target, _ := f.linkTarget() // one in /proc is described without it
		e.Type, e.Target = "symlink", safejson.Name(target)
	}
	return e
}

// Stat describes a file. For a symbolic link, follow chooses what it leads to.
func (f *FS) Stat(name string, follow bool) (_ Entry, err error) {
	defer addVerb(&err, "stat")
	var flags lookupFlags
	if follow {
		flags = followLink
	}
	f.setSubject(name)
	file, err := f.lookup(unix.AT_FDCWD, name, flags)
	if err != nil {
		return Entry{}, err
	}
	defer file.close()
	return file.entry(path.Base(name)), nil
}

// The limits on what [FS.List] returns, which takes the host's memory and not the box's. The bytes are those of names and links' targets.
const (
	maxListed      = 100_000
	maxListedBytes = 8 << 20
)

var errLongList = fmt.Errorf("its names and links' targets add up to more than the limit of %d MiB", maxListedBytes>>20)

// List describes what a directory holds, by name.
func (f *FS) List(dir string) (entries []Entry, err error) {
	defer addVerb(&err, "list")
	f.setSubject(dir)
	top, err := f.lookup(unix.AT_FDCWD, dir, followLink)
	defer top.close()
	switch {
	case err != nil:
		return nil, err
	case top.isHidden:
		return nil, f.errorHere(errHidden)
	case !top.IsDir():
		return nil, f.errorHere(unix.ENOTDIR)
	case top.isPseudoFile():
		return nil, f.errorHere(errPseudoFile)
	}
	w, bytes := f.newWalker(dir, dir), 0
	w.budget.MaxEntries = maxListed
	w.openDir(w.root, unix.AT_FDCWD, dir, unix.O_PATH, 0)
	names, err := w.list(".")
	if err != nil {
		return nil, err
	}
	entries = []Entry{}
	for some := range slices.Chunk(names, lookupBatch) {
		all, err := f.lookupAll(f.dir, some, 0)
		for i, file := range all {
			switch {
			case err != nil, errors.Is(file.err, unix.ENOENT):
			case file.err != nil:
				err = errorAt(path.Join(dir, some[i]), file.err)
			default:
				entry := file.entry(some[i])
				if entries, bytes = append(entries, entry), bytes+len(entry.Name)+len(entry.Target); bytes > maxListedBytes {
					err = errorAt(dir, errLongList)
				}
			}
			file.close()
		}
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// Mkdir makes a directory and its parents, unless they exist.
func (f *FS) Mkdir(dir string) (err error) {
	defer addVerb(&err, "mkdir")
	f.setSubject(dir)
	if dir == "" {
		return f.errorHere(unix.ENOENT)
	}
	if existing, _ := f.stat(unix.AT_FDCWD, dir, followLink); !existing.Exists() {
		if err := f.reserve(fstree.MinEntrySize); err != nil {
			return f.errorHere(err)
		}
	}
	if err = f.enter(unix.AT_FDCWD, dir, true); errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENOENT) {
		if existing, _ := f.stat(unix.AT_FDCWD, path.Clean(dir), 0); existing.Exists() {
			return f.errorHere(unix.EEXIST)
		}
	}
	return err
}
