package changes

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// maxSurveyed bounds the entries that are listed for a baseline, and so what a large tree adds to a start.
	maxSurveyed = 10_000
	// Up to maxWrittenBackSingly files are written back one by one, so as not to wait for other programs' data.
	maxWrittenBackSingly = 512
)

// Baseline reveals the host's edits that move no file's ctime: a directory that is put in the place of
// another, and a write through a shared mapping. Its keys are quoted paths, since JSON's must be UTF-8.
type Baseline struct {
	// Inodes has the directories' inode numbers. It may lack those beneath one that is Unlisted.
	Inodes map[string]uint64 `json:"inodes"`
	// Unlisted has the directories whose entries were not all read, since the tree is large.
	Unlisted map[string]bool `json:"unlisted,omitempty"`
	// Digests has the files' contents, on a filesystem that is held in memory.
	Digests map[string][]byte `json:"digests,omitempty"`
}

// TakeBaseline is called after [Now], and before a sandbox first sees the host's directory.
//
// A write through a mapping moves the ctime only if its page was clean, so this starts the writeback of
// the tree's dirty pages. A filesystem in memory has no writeback, and its files are read instead.
func TakeBaseline(path string) (*Baseline, error) {
	b, err := takeBaseline(path, maxSurveyed)
	if err != nil {
		return nil, fmt.Errorf("note the state of %s: %w", path, textfile.Plain(err))
	}
	return b, nil
}

type surveyor struct {
	Baseline
	inMemory bool
	// files are to be written back one by one, unless the tree has moreFiles than those.
	files     []string
	moreFiles bool
}

func takeBaseline(path string, allowance int) (*Baseline, error) {
	top, err := openTree(openOwn, path, 0)
	if err != nil {
		return nil, err
	}
	defer top.close()
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(top.fd(), &filesystem); err != nil {
		return nil, err
	}
	s := surveyor{Baseline: Baseline{Inodes: map[string]uint64{}, Unlisted: map[string]bool{}, Digests: map[string][]byte{}}}
	canWriteBackSingly := false
	switch uint32(filesystem.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC:
		s.inMemory, allowance = true, never
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		canWriteBackSingly = true
	}
	s.subdirectory("", top, ".", allowance)
	if s.inMemory || canWriteBackSingly && !s.moreFiles && writeBackEach(top, s.files) == nil {
		return &s.Baseline, nil
	}
	return &s.Baseline, writeBackFilesystem(top)
}

// directory returns how many entries it listed. Each subdirectory gets an equal part of what is left
// of the allowance, so that a large one, such as node_modules, does not use it all.
func (s *surveyor) directory(path string, d *dir, allowance int) (listed int) {
	entries, whole := d.someEntries(allowance)
	if !whole {
		s.Unlisted[Quote(path)], s.moreFiles = true, true
	}
	var subdirs []string
	for _, entry := range entries {
		switch {
		case entry.IsDir():
			subdirs = append(subdirs, entry.Name())
		case !entry.Type().IsRegular():
		case s.inMemory:
			if digest, err := digestOf(d, entry.Name()); err == nil {
				s.Digests[Quote(join(path, entry.Name()))] = digest
			}
		case len(s.files) < maxWrittenBackSingly:
			s.files = append(s.files, join(path, entry.Name()))
		default:
			s.moreFiles = true
		}
	}
	listed = len(entries)
	for i, name := range subdirs {
		listed += s.subdirectory(join(path, name), d, name, (allowance-listed)/(len(subdirs)-i))
	}
	return listed
}

func (s *surveyor) subdirectory(path string, parent *dir, name string, allowance int) (listed int) {
	n, err := parent.look(name)
	if err != nil {
		return 0
	}
	s.Inodes[Quote(path)] = n.Inode
	// A directory with two links has no subdirectory, so it is listed only if its files are wanted.
	if n.Links == 2 && s.moreFiles && !s.inMemory {
		return 0
	}
	d, err := parent.enter(name)
	if err != nil {
		return 0
	}
	defer d.close()
	return s.directory(path, d, allowance)
}

// someEntries lists up to limit entries, and says whether those are all.
func (d *dir) someEntries(limit int) (entries []fs.DirEntry, whole bool) {
	if limit <= 0 {
		return nil, false
	}
	fd, err := unix.Openat(d.fd(), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	listing := os.NewFile(uintptr(fd), procfd.Path(fd))
	defer listing.Close()
	entries, err = listing.ReadDir(limit)
	return entries, len(entries) < limit && (err == nil || errors.Is(err, io.EOF))
}

func writeBackEach(top *dir, files []string) error {
	host, done := cursorAt(top)
	defer done()
	for _, path := range files {
		file, err := host.open(path)
		if err != nil {
			return err
		}
		// A page is write-protected when its writeback starts, so there is no need to wait for the end.
		err = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
		if file.Close(); err != nil {
			return err
		}
	}
	return nil
}

func writeBackFilesystem(top *dir) error {
	fd, err := unix.Openat(top.fd(), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_ = unix.Syncfs(fd) // it reports the failed writes of any file there
	return nil
}

// digestOf passes over blocks of zeros, so that it is quick on holes and the same once one is filled in.
func digestOf(parent *dir, name string) ([]byte, error) {
	const blockSize = 4096
	file, err := parent.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, cause(err)
	}
	hash, size := sha256.New(), info.Size()
	chunk := make([]byte, min(size, chunkSize))
	var zeros [blockSize]byte
	for offset := int64(0); offset < size; offset += chunkSize {
		offset = nextData(file, offset, size) &^ (blockSize - 1)
		length, err := file.ReadAt(chunk, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, cause(err)
		}
		for start := 0; start < length; start += blockSize {
			if block := chunk[start:min(start+blockSize, length)]; !bytes.Equal(block, zeros[:len(block)]) {
				hash.Write(binary.LittleEndian.AppendUint64(nil, uint64(offset)+uint64(start)))
				hash.Write(block)
			}
		}
	}
	return hash.Sum(nil), nil
}

// differsFrom says whether a file no longer has a digest that was noted for it.
func differsFrom(digest []byte, parent *dir, name string) bool {
	if digest == nil {
		return false
	}
	now, _ := digestOf(parent, name)
	return !bytes.Equal(now, digest)
}

func (b *Baseline) digest(path string) []byte {
	if b == nil {
		return nil
	}
	return b.Digests[Quote(path)]
}

// hadAnother says whether a directory's path is known to have led to another one, or to none.
func (b *Baseline) hadAnother(path string, now node) bool {
	if b == nil {
		return false
	}
	if inode, known := b.Inodes[Quote(path)]; known {
		return inode != now.Inode
	}
	parent, _ := split(path)
	_, parentIsKnown := b.Inodes[Quote(parent)]
	return parentIsKnown && !b.Unlisted[Quote(parent)]
}

// Save writes the baseline to a file, for [Tree.BaselineFile].
func (b *Baseline) Save(path string) error {
	text, err := json.Marshal(b)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return textfile.Plain(err)
	}
	_, err = file.Write(text)
	return textfile.Plain(errors.Join(err, file.Sync(), file.Close()))
}

// baseline returns nil for a tree that has none.
func (t Tree) baseline() (b *Baseline, err error) {
	if t.BaselineFile == "" {
		return t.Baseline, nil
	}
	file, err := t.openStored(t.BaselineFile, unix.O_RDONLY|unix.O_NONBLOCK)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	err = json.NewDecoder(io.LimitReader(file, maxStored)).Decode(&b)
	return b, at(t.BaselineFile, err)
}
