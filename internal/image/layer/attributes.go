package layer

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// attributes are what a file has besides its type and content.
type attributes struct {
	uid, gid int
	mode     uint32
	modified time.Time
	extended fstree.Xattrs
	// access and defaults are the ACLs, which are set together with the mode.
	access, defaults acl.List
}

// impliedDirectory describes a directory that a tar has entries in, but no entry for.
func impliedDirectory() attributes { return attributes{mode: 0o755, modified: time.Now()} }

func attributesInTar(header *tar.Header) (attributes, error) {
	a := attributes{uid: header.Uid, gid: header.Gid, mode: uint32(header.Mode & 0o7777), modified: header.ModTime}
	if min(a.uid, a.gid) < 0 || int64(max(a.uid, a.gid)) >= math.MaxUint32 {
		return a, fmt.Errorf("its owner %d:%d is out of range", a.uid, a.gid)
	}
	return a.with(fstree.XattrsInTar(header)), nil
}

func attributesOnDisk(path string) (a attributes, err error) {
	err = longpath.Use(path, func(path string) error {
		e, err := fstree.Lstat(unix.AT_FDCWD, path)
		if err != nil || !e.Exists() {
			return cmp.Or[error](err, unix.ENOENT)
		}
		readable, _ := fstree.ReadXattrs(unix.AT_FDCWD, path, fstree.PortableXattrs) // the others are left out
		a = attributes{uid: int(e.UID), gid: int(e.GID), mode: e.Perm(), modified: time.Unix(e.Mtime.Sec, e.Mtime.Nsec)}.with(readable)
		return nil
	})
	return a, err
}

func (a attributes) with(xattrs fstree.Xattrs) attributes {
	takeACL := func(name string) acl.List {
		value := xattrs[name]
		if delete(xattrs, name); value == "" {
			return nil
		}
		return acl.List(value)
	}
	a.access, a.defaults, a.extended = takeACL(acl.Access), takeACL(acl.Default), xattrs
	return a
}

// setOwner uses 0, which is the caller, in place of each id that the caller cannot give.
func (w *Writer) setOwner(dir int, name string, a attributes) error {
	chown := func(uid, gid int) error { return unix.Fchownat(dir, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW) }
	err := chown(a.uid, a.gid)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EPERM) {
		return err
	}
	if a.uid != 0 || a.gid != 0 {
		w.LostOwners++
	}
	if chown(a.uid, 0) != nil && chown(0, a.gid) != nil {
		_ = chown(0, 0)
	}
	return nil
}

// setExtended skips the attributes that the filesystem or the caller's rights do not allow, as Docker does.
func (w *Writer) setExtended(fd int, a attributes) error {
	return a.extended.Set(fd, "", func(name string, err error) bool {
		if name == fstree.CapabilityXattr {
			w.LostCapabilities++
		}
		return errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL)
	})
}

// setMode gives an open file its mode and its ACLs, or, failing that, a mode that gives nobody more access than the ACLs would.
func (w *Writer) setMode(fd int, a attributes) error {
	if a.access == nil && a.defaults == nil {
		return unix.Fchmod(fd, a.mode)
	}
	whole, err := acl.Give(procfd.Path(fd), a.mode, a.access, a.defaults)
	if !whole {
		w.LostACLs++
	}
	return err
}

func (a attributes) setTime(dir int, name string) error {
	at, err := unix.TimeToTimespec(a.modified)
	if err != nil {
		at = unix.Timespec{}
	}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
