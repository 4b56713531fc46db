package store

import "os"

// swappedIDsMark is an empty directory, so that snapshots and forks carry it as they do a private one.
const swappedIDsMark = FilesDir + "/swapped-ids"

// HasRun reports whether a box's store has files from an earlier start.
func (s *Store) HasRun() bool { return s.matches(RootLayer) || s.matches(PrivateLayer("tmp")) }

// MarkSwappedIDs records that the files of the box's user belong to root on the disk, and root's to that user.
func (s *Store) MarkSwappedIDs() error { return os.MkdirAll(s.Dir+"/"+swappedIDsMark, 0o700) }

// HasSwappedIDs reports whether [Store.MarkSwappedIDs] was called for these files.
func (s *Store) HasSwappedIDs() bool { return s.matches(swappedIDsMark) }
