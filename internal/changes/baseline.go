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

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// maxBaselineEntries bounds the entries that are listed, and so the time that a large tree adds to a start.
	maxBaselineEntries = 10_000
	// Up to maxWrittenBackSingly files are written back one by one, so as not to wait for other programs' data.
	maxWrittenBackSingly = 512
)

// Baseline reveals the host's edits that update no file's ctime: replacing one directory with another,
// and writing through a shared mapping. Its keys are quoted paths, since keys in JSON must be UTF-8.
type Baseline struct {
	// Inodes has the directories' inode numbers. It may lack those beneath one that is Unlisted.
	Inodes map[string]uint64 `json:"inodes"`
	// Unlisted has the directories whose entries were not all read, since the tree is large.
	Unlisted map[string]bool `json:"unlisted,omitempty"`
	// Digests has a hash of each file, if the filesystem is in memory.
	Digests map[string][]byte `json:"digests,omitempty"`
	// Applied has what [ApplyPart] has written or touched since, and Displaced the files that it removed and the sandbox renamed.
	Applied   map[string]appliedPath `json:"applied,omitempty"`
	Displaced []fstree.Entry         `json:"displaced,omitempty"`
}

// TakeBaseline records the state of a host's directory. Call it after [Now], and before a sandbox first sees the directory.
//
// A write through a mapping updates the ctime only if its page was clean, so this starts the writeback of
// the tree's dirty pages. A filesystem in memory has no writeback, so its files are hashed instead.
func TakeBaseline(path string) (*Baseline, error) {
	b, err := takeBaseline(path, maxBaselineEntries)
	if err != nil {
		return nil, fmt.Errorf("record the state of %s: %w", path, textfile.Plain(err))
	}
	return b, nil
}

type baselineBuilder struct {
	Baseline
	inMemory bool
	// files are written back one by one, unless the tree has too many for that.
	files        []string
	tooManyFiles bool
}

func takeBaseline(path string, limit int) (*Baseline, error) {
	top, err := asTop(openOwn(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = top.Close() }()
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(top.FD(), &filesystem); err != nil {
		return nil, err
	}
	b := baselineBuilder{Baseline: Baseline{Inodes: map[string]uint64{}, Unlisted: map[string]bool{}, Digests: map[string][]byte{}}}
	canWriteBackSingly := false
	switch uint32(filesystem.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC:
		b.inMemory, limit = true, never
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		canWriteBackSingly = true
	}
	b.addDir("", top, ".", limit)
	if b.inMemory || canWriteBackSingly && !b.tooManyFiles && writeBackEach(top, b.files) == nil {
		return &b.Baseline, nil
	}
	return &b.Baseline, writeBackFilesystem(top)
}

// addEntries returns how many entries it listed. Each subdirectory gets an equal part of what is left
// of the limit, so that a large one, such as node_modules, does not use it all.
func (b *baselineBuilder) addEntries(path string, d *fstree.Dir, limit int) (listed int) {
	entries, whole := readSomeEntries(d, limit)
	if !whole {
		b.Unlisted[display.QuotePath(path)], b.tooManyFiles = true, true
	}
	var subdirs []string
	for _, entry := range entries {
		switch {
		case entry.IsDir():
			subdirs = append(subdirs, entry.Name())
		case !entry.Type().IsRegular():
		case b.inMemory:
			if digest, err := digestOf(d, entry.Name()); err == nil {
				b.Digests[display.QuotePath(fstree.Join(path, entry.Name()))] = digest
			}
		case len(b.files) < maxWrittenBackSingly:
			b.files = append(b.files, fstree.Join(path, entry.Name()))
		default:
			b.tooManyFiles = true
		}
	}
	listed = len(entries)
	for i, name := range subdirs {
		listed += b.addDir(fstree.Join(path, name), d, name, (limit-listed)/(len(subdirs)-i))
	}
	return listed
}

func (b *baselineBuilder) addDir(path string, parent *fstree.Dir, name string, limit int) (listed int) {
	e, err := parent.Lstat(name)
	if err != nil {
		return 0
	}
	b.Inodes[display.QuotePath(path)] = e.Inode
	// A directory with two links has no subdirectory, so it is listed only if its files are wanted.
	if e.Links == 2 && b.tooManyFiles && !b.inMemory {
		return 0
	}
	d, err := parent.Enter(name)
	if err != nil {
		return 0
	}
	defer func() { _ = d.Close() }()
	return b.addEntries(path, d, limit)
}

// readSomeEntries lists up to limit entries, and reports whether those are all.
func readSomeEntries(d *fstree.Dir, limit int) (entries []fs.DirEntry, whole bool) {
	if limit <= 0 {
		return nil, false
	}
	fd, err := d.OpenSelf()
	if err != nil {
		return nil, false
	}
	listing := os.NewFile(uintptr(fd), procfd.Path(fd))
	defer listing.Close()
	entries, err = listing.ReadDir(limit)
	return entries, len(entries) < limit && (err == nil || errors.Is(err, io.EOF))
}

func writeBackEach(top *fstree.Dir, files []string) error {
	host := fstree.NewCursor(top)
	defer host.Close()
	for _, path := range files {
		fd, err := host.OpenFile(path)
		if err != nil {
			return err
		}
		// A page is write-protected when its writeback starts, so there is no need to wait for the end.
		err = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
		if unix.Close(fd); err != nil {
			return err
		}
	}
	return nil
}

func writeBackFilesystem(top *fstree.Dir) error {
	fd, err := top.OpenSelf()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_ = unix.Syncfs(fd) // its error can be about any file on the filesystem
	return nil
}

// digestOf skips blocks of zeros, so that it is quick on holes, and gives the same hash once a hole is filled with zeros.
func digestOf(parent *fstree.Dir, name string) ([]byte, error) {
	const blockSize, chunkSize = 4096, 128 << 10
	fd, err := parent.OpenFile(name)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	file, err := fstree.Lstat(fd, "")
	if err != nil {
		return nil, err
	}
	hash, chunk := sha256.New(), make([]byte, min(file.Size, chunkSize))
	var zeros [blockSize]byte
	for offset := int64(0); offset < file.Size; offset += chunkSize {
		offset = fstree.NextData(fd, offset, file.Size) &^ (blockSize - 1)
		length, err := fstree.ReadAt(fd, chunk, offset)
		if err != nil && !errors.Is(err, fstree.ErrShrank) { // the last chunk is short
			return nil, err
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

// digestDiffers reports whether a file no longer has the digest that was recorded for it, if any.
func digestDiffers(digest []byte, parent *fstree.Dir, name string) bool {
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
	return b.Digests[display.QuotePath(path)]
}

// wasReplaced reports whether a directory's path is known to have led to another directory before, or to nothing.
func (b *Baseline) wasReplaced(path string, now fstree.Entry) bool {
	if b == nil {
		return false
	}
	if inode, known := b.Inodes[display.QuotePath(path)]; known {
		return inode != now.Inode
	}
	parent, _ := fstree.Split(path)
	_, parentIsKnown := b.Inodes[display.QuotePath(parent)]
	return parentIsKnown && !b.Unlisted[display.QuotePath(parent)]
}

// Save writes the baseline to a file, for [Tree.BaselineFile].
func (b *Baseline) Save(path string) error {
	text, err := json.Marshal(b)
	if err != nil {
		return err
	}
	return fstree.WriteFile(path, text, fstree.WriteOptions{Mode: 0o600, Durability: fstree.SyncContent, Draft: path + ".new"})
}

// loadBaseline returns nil for a tree that has none.
func (t Tree) loadBaseline() (b *Baseline, err error) {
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
	err = json.NewDecoder(io.LimitReader(file, maxStoredSize)).Decode(&b)
	return b, fstree.ErrorAt(t.BaselineFile, err)
}
