// Package snapshot saves and restores a box's files. Nothing may change them meanwhile.
package snapshot

import "errors"

// Save makes dest, a directory that does not exist, a snapshot of the tree at source. What has not
// changed since previous, another snapshot of that tree or "", is shared with it and not copied.
func Save(source, dest, previous string) error { return errors.ErrUnsupported }

// Restore makes dest, a directory that does not exist, a tree like the one that was saved.
func Restore(saved, dest string) error { return errors.ErrUnsupported }

// Copy makes dest, a directory that does not exist, a tree like source.
func Copy(source, dest string) error { return errors.ErrUnsupported }

// Remove removes a snapshot or a tree, whatever the owners, modes and depth of its files.
func Remove(path string) error { return errors.ErrUnsupported }

// Size returns the space that a tree takes. The tree may be changing.
func Size(path string) (int64, error) { return 0, errors.ErrUnsupported }
