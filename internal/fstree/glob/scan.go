package glob

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// clockSlack covers the coarsest timestamps. A directory that changed this shortly before it was
// listed could change again and keep its ctime.
const clockSlack = 2 * time.Second

// Entry is something that a scan found.
type Entry struct {
	Path string
	// Type is a DT_ constant.
	Type uint8
	// Unlisted is why a directory could not be searched, or nil.
	Unlisted error
}

// IsDir reports whether it is a directory, and not a link to one.
func (e Entry) IsDir() bool { return e.Type == unix.DT_DIR }

// Scanner lists the entries of interest in some trees. When a tree is scanned again, it reads only the
// directories that have changed. It is not safe for concurrent use.
//
// It is apart from fstree's walks because it runs before every command: it works on all processors, and calls stat on no file.
type Scanner struct {
	// Wanted chooses entries by name and type. The name is valid only during the call, which any goroutine may make.
	Wanted func(name string, entryType uint8) bool
	// CacheDir, if set, keeps listings between runs. No sandbox may write to it. CacheKey must differ whenever Wanted does.
	CacheDir, CacheKey string

	trees map[Base]*tree
}

type tree struct {
	top     directory
	entries []Entry
	isFresh bool
}

// directory is what was in one when it was last listed.
type directory struct {
	name     string
	version  version
	wanted   []child
	subdirs  []*directory
	unlisted error
}

type child struct {
	name      string
	entryType uint8
}

// version changes whenever a directory's entries do. The zero value is that of one that must be listed.
type version struct {
	device, inode uint64
	ctime         unix.Timespec
}

// Expire makes the next scan of each tree look at the disk again.
func (s *Scanner) Expire() {
	for _, t := range s.trees {
		t.isFresh = false
	}
}

// Scan returns the wanted entries beneath a directory whose path has no links, and the directories that cannot be listed.
func (s *Scanner) Scan(base Base) []Entry {
	if s.trees == nil {
		s.trees = map[Base]*tree{}
	}
	t := s.trees[base]
	if t == nil {
		t = &tree{top: s.loadCached(base)}
		s.trees[base] = t
	}
	if !t.isFresh {
		w := walk{wanted: s.Wanted, settled: time.Now().Add(-clockSlack).Unix(), buffers: make(chan []byte, runtime.GOMAXPROCS(0)-1)}
		for range cap(w.buffers) {
			w.buffers <- make([]byte, bufferSize)
		}
		w.visit(&t.top, unix.AT_FDCWD, base.Dir, len(base.Dir), base.Depth, make([]byte, bufferSize))
		if w.listed.Load() >= minCachedListings {
			s.saveCached(base, &t.top)
		}
		t.entries, t.isFresh = t.top.collect(strings.TrimSuffix(base.Dir, "/"), nil), true
	}
	return t.entries
}

func (d *directory) collect(path string, entries []Entry) []Entry {
	if d.unlisted != nil {
		return append(entries, Entry{Path: path, Type: unix.DT_DIR, Unlisted: d.unlisted})
	}
	for _, c := range d.wanted {
		entries = append(entries, Entry{Path: path + "/" + c.name, Type: c.entryType})
	}
	for _, subdir := range d.subdirs {
		if subdir.unlisted != nil || len(subdir.wanted)+len(subdir.subdirs) > 0 {
			entries = subdir.collect(path+"/"+subdir.name, entries)
		}
	}
	return entries
}

const (
	bufferSize = 32 << 10
	// maxPathLength leaves room for a few more names before the kernel's limit.
	maxPathLength = unix.PathMax - 4*unix.NAME_MAX
)

type walk struct {
	wanted func(name string, entryType uint8) bool
	// settled is the time, in seconds, before which a ctime can be relied on.
	settled int64
	// buffers has one for each further goroutine that may start.
	buffers chan []byte
	// listed counts the directories that were listed, and need not be again.
	listed atomic.Int32
	// trustedDevice is the last one on which keepsTimes was true.
	trustedDevice atomic.Uint64
}

// TrustsTimes reports whether some directories are on filesystems whose times come from this machine's clock.
func TrustsTimes(dirs []string) bool {
	return !slices.ContainsFunc(dirs, func(dir string) bool {
		fd, _ := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		defer unix.Close(fd)
		return !keepsTimes(fd)
	})
}

// keepsTimes reports whether a directory is on a filesystem that is known to change its ctime whenever its entries change.
func keepsTimes(fd int) bool {
	const zfsMagic = 0x2fc12fc1
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil && slices.Contains([]uint32{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
		unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic,
	}, uint32(stat.Type))
}

// visit brings a directory and all beneath it up to date. pathLength is that of its whole path.
func (w *walk) visit(d *directory, parent int, name string, pathLength, depth int, buffer []byte) {
	var stat unix.Stat_t
	if d.version != (version{}) && len(d.subdirs) == 0 && unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && versionOf(&stat) == d.version {
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Fstat(fd, &stat)
	}
	switch { // in these, nothing could be done about a match
	case err != nil:
	case stat.Mode&unix.S_IXUSR == 0:
		err = unix.EACCES
	case pathLength > maxPathLength:
		err = unix.ENAMETOOLONG
	}
	if err == nil && versionOf(&stat) != d.version {
		d.version = version{}
		if err = w.list(d, fd, depth, buffer); stat.Ctim.Sec < w.settled && (w.trustedDevice.Load() == stat.Dev || keepsTimes(fd)) {
			d.version = versionOf(&stat)
			w.trustedDevice.Store(stat.Dev)
			w.listed.Add(1)
		}
	}
	if d.unlisted = err; err != nil {
		d.version, d.wanted, d.subdirs = version{}, nil, nil
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) { // it is gone
			d.unlisted = nil
		}
		return
	}
	var others sync.WaitGroup
	defer others.Wait()
	w.visitAll(d.subdirs, fd, pathLength, depth-1, buffer, &others)
}

// visitAll visits subdirectories, and hands half of those that are left to any processor that is free.
func (w *walk) visitAll(subdirs []*directory, parent, pathLength, depth int, buffer []byte, others *sync.WaitGroup) {
	for ; len(subdirs) > 0; subdirs = subdirs[1:] {
		if len(subdirs) > 1 {
			select {
			case spare := <-w.buffers:
				half := subdirs[len(subdirs)/2:]
				subdirs = subdirs[:len(subdirs)/2]
				others.Go(func() {
					w.visitAll(half, parent, pathLength, depth, spare, others)
					w.buffers <- spare
				})
			default:
			}
		}
		w.visit(subdirs[0], parent, subdirs[0].name, pathLength+1+len(subdirs[0].name), depth, buffer)
	}
}

func versionOf(stat *unix.Stat_t) version { return version{stat.Dev, stat.Ino, stat.Ctim} }

// list reads a directory's entries, and keeps what is known of the subdirectories that are still there.
func (w *walk) list(d *directory, fd, depth int, buffer []byte) error {
	known := d.subdirs
	d.wanted, d.subdirs = nil, nil
	byName := func(d *directory, name string) int { return strings.Compare(d.name, name) }
	for {
		size, err := unix.Getdents(fd, buffer)
		if err != nil || size == 0 {
			slices.SortFunc(d.subdirs, func(a, b *directory) int { return byName(a, b.name) })
			return err
		}
		const sizeOffset, typeOffset, nameOffset = 16, 18, 19 // in a linux_dirent64
		for rest := buffer[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[sizeOffset:]):] {
			name, entryType := unsafe.String(&rest[nameOffset], bytes.IndexByte(rest[nameOffset:], 0)), rest[typeOffset]
			if name == "." || name == ".." {
				continue
			}
			if entryType == unix.DT_UNKNOWN { // some filesystems do not say
				var stat unix.Stat_t
				_ = unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
				entryType = uint8(stat.Mode >> 12)
			}
			if w.wanted(name, entryType) {
				d.wanted = append(d.wanted, child{strings.Clone(name), entryType})
			}
			if entryType != unix.DT_DIR || depth <= 1 {
				continue
			}
			if i, found := slices.BinarySearchFunc(known, name, byName); found {
				d.subdirs = append(d.subdirs, known[i])
			} else {
				d.subdirs = append(d.subdirs, &directory{name: strings.Clone(name)})
			}
		}
	}
}
