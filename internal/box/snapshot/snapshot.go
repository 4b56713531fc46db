// Package snapshot saves and restores a box's files. Nothing may change them meanwhile.
//
// A tree comes back with its owners, modes, modification times, extended attributes, hard links,
// holes and special files. Its paths may total [longpath.MaxTotal].
//
// # Format, version 1
//
// A snapshot is a directory. It holds no file of another owner, and nothing that can be run.
//
//	index      every entry of the tree; written last, so a snapshot without it is not one
//	data/ID    content: either one file's, holes and all, or that of many small files end to end
//	restored   optional: an index of the files that the last Restore made
//
// ID is a number in 16 hexadecimal digits. A data file never changes, and later snapshots share it by
// hard links, so any snapshot can be removed without harm to the others.
//
// An index is the line "lockrun snapshot 1", the saver's own uid and gid, records, and the CRC-32
// (IEEE, little-endian) of all that. A number is a varint, as in encoding/binary's AppendVarint, and a
// string is its length and its bytes. The records run depth first, from the top directory, named ".".
// A mode of 0, alone, ends a directory. Any other record is, in order:
//
//	mode, uid, gid, device, link group, link count, data ID, offset in that data file,
//	inode, size, mtime (seconds, nanoseconds), ctime (likewise),
//	name, link target, count of extended attributes, then each one's name and value
//
// The link group is 0 for a file with one name, and otherwise the same in the records of all its names.
//
// # What counts as unchanged
//
// A file whose inode, size, mtime and ctime are those in the previous snapshot's index, or in its
// "restored", is not read. For that to be sound, a later write must move the ctime. So Save and Restore
// return only once the filesystem's clock has passed every ctime that they noted, and a file that is open
// for writing is written back first, which makes the next store through a mapping move it too. Only
// ext4, XFS, Btrfs and F2FS are trusted to do so. Elsewhere files are compared, which costs time but no space.
package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

type request struct{ Source, Dest, Previous textfile.Name }

type sizeRequest struct {
	Path  textfile.Name
	Alone bool
}

var (
	saveAsOwner = asowner.Job("save-snapshot", func(r request, _ []*os.File) (struct{}, error) {
		return struct{}{}, create(string(r.Dest), func(dest int) error { return save(string(r.Source), dest, string(r.Previous)) })
	})
	restoreAsOwner = asowner.Job("restore-snapshot", func(r request, _ []*os.File) (struct{}, error) {
		return struct{}{}, create(string(r.Dest), func(dest int) error { return restore(string(r.Source), dest) })
	})
	copyAsOwner = asowner.Job("copy-tree", func(r request, _ []*os.File) (struct{}, error) {
		return struct{}{}, create(string(r.Dest), func(dest int) error { return copyTree(string(r.Source), dest) })
	})
	removeAsOwner = asowner.Job("remove-tree", func(path textfile.Name, _ []*os.File) (struct{}, error) {
		return struct{}{}, remove(string(path))
	})
	sizeAsOwner = asowner.Job("measure-tree", func(r sizeRequest, _ []*os.File) (int64, error) {
		if !r.Alone {
			defer lockModes(string(r.Path))()
		}
		return size(string(r.Path), true)
	})
)

// Save makes dest, a directory that does not exist, a snapshot of the tree at source. What has not
// changed since previous is shared with it and not copied. previous is "", or the snapshot that the
// tree was last saved to or restored from. The snapshot is on disk when Save returns.
func Save(source, dest, previous string) error {
	_, err := saveAsOwner(request{textfile.Name(source), textfile.Name(dest), textfile.Name(previous)})
	return explain("save the files", err)
}

// Restore makes dest, a directory that does not exist, a tree like the one that was saved.
func Restore(saved, dest string) error {
	_, err := restoreAsOwner(request{Source: textfile.Name(saved), Dest: textfile.Name(dest)})
	return explain("restore the files", err)
}

// Copy makes dest, a directory that does not exist, a tree like source.
func Copy(source, dest string) error {
	_, err := copyAsOwner(request{Source: textfile.Name(source), Dest: textfile.Name(dest)})
	return explain("copy the files", err)
}

// Remove removes a snapshot or a tree, whatever the owners, modes and depth of its files. It is no
// error if there is none.
func Remove(path string) error {
	err := remove(path)
	if errors.Is(err, fs.ErrPermission) {
		_, err = removeAsOwner(textfile.Name(path))
	}
	return explain("remove the files", err)
}

// Size returns the space that a tree takes. The tree may be changing. One that is too deep to measure
// counts as larger than any cap.
func Size(path string) (int64, error) { return sizeOf(sizeRequest{Path: textfile.Name(path)}) }

// SizeAlone is [Size] for a tree that no other lockrun reads. It waits for no lock, which a sandbox
// that can see the tree's top could hold.
func SizeAlone(path string) (int64, error) { return sizeOf(sizeRequest{textfile.Name(path), true}) }

func sizeOf(r sizeRequest) (int64, error) {
	total, err := size(string(r.Path), false)
	if errors.Is(err, fs.ErrPermission) {
		total, err = sizeAsOwner(r)
	}
	return total, explain("measure the files", err)
}

func explain(doing string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}

// create makes a directory for fill, and removes it again if that fails.
func create(path string, fill func(dir int) error) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return textfile.Plain(err)
	}
	dir, err := openDir(unix.AT_FDCWD, path)
	if err == nil {
		err = fill(dir)
		unix.Close(dir)
	}
	if err != nil {
		_ = remove(path) // the first error is the one to tell
	}
	return err
}
