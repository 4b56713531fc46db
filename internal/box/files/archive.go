package files

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// The limits on a tar, besides those on any tree.
const (
	maxContent = 1 << 40
	// maxOverhead is for all that is not content: headers, padding, and whatever follows the end.
	maxOverhead = 4 << 30
)

var errCutShort = errors.New("it is cut short")

// archive reads a tar that may be hostile.
type archive struct {
	// stream is the tar without compression. Its limit grows by each file's size.
	stream *io.LimitedReader
	// hitEOF is set when a read finds nothing left. A complete tar has its end marker before that.
	hitEOF bool
	// types has each name so far, and each directory above one.
	types         map[nameKey]byte
	budget        fstree.Budget
	content, room int64
	// moreRoom, if set, measures the free space, and returns how much it exceeds the estimate.
	moreRoom func() int64
}

// nameKey stands for a name, so that long ones take no more memory than short ones.
type nameKey [sha256.Size]byte

func keyOf(name string) nameKey { return sha256.Sum256([]byte(name)) }

// readArchive visits the entries of a tar, which may be gzipped. They may take up to room bytes.
func readArchive(in io.Reader, room int64, moreRoom func() int64, visit visitor) error {
	a := &archive{room: room, moreRoom: moreRoom, budget: fstree.Budget{MaxEntries: maxEntries}}
	stream, err := decompress(bufio.NewReaderSize(in, 64<<10))
	if err != nil {
		return unreadable(err)
	}
	a.stream, a.types = &io.LimitedReader{R: stream, N: maxOverhead}, map[nameKey]byte{keyOf("."): tar.TypeDir}
	for entries := tar.NewReader(a); ; {
		entry, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return a.end()
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return unreadable(err)
		case entry.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		if err := a.checkEntry(entry); err != nil {
			return err
		}
		if err := visit(entry, entries); err != nil {
			return err
		}
	}
}

func decompress(in *bufio.Reader) (io.Reader, error) {
	start, err := in.Peek(512)
	isTar := len(start) == 512 && bytes.HasPrefix(start[257:], []byte("ustar"))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case isTar:
		return in, nil
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	}
	for name, magic := range map[string]string{"bzip2": "BZh", "xz": "\xfd7zXZ", "zstd": "\x28\xb5\x2f\xfd", "zip": "PK\x03\x04"} {
		if bytes.HasPrefix(start, []byte(magic)) {
			return nil, fmt.Errorf("it is in %s format; give a plain or gzipped tar", name)
		}
	}
	return in, nil
}

func (a *archive) Read(buffer []byte) (int, error) {
	if a.stream.N <= 0 {
		return 0, fmt.Errorf("its headers and padding are larger than the limit of %d GiB", maxOverhead>>30)
	}
	size, err := a.stream.Read(buffer)
	a.hitEOF = size == 0 && errors.Is(err, io.EOF)
	return size, err
}

// end reads what follows the last entry, so that gzip's checksum is tested and the writer can finish.
func (a *archive) end() error {
	if a.hitEOF {
		return unreadable(errCutShort)
	}
	if _, err := io.Copy(io.Discard, a); err != nil {
		return unreadable(err)
	}
	return nil
}

func unreadable(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("it is cut short, or is not a tar")
	case errors.Is(err, tar.ErrHeader):
		err = errors.New("it is damaged, or is not a tar")
	}
	return fmt.Errorf("the input: %w", err)
}

// checkEntry checks an entry, and cleans its names and type.
func (a *archive) checkEntry(entry *tar.Header) error {
	given := entry.Name
	if err := a.budget.Spend(given); err != nil {
		return errorAt(given, err)
	}
	if entry.Typeflag == tar.TypeGNUSparse || entry.Typeflag == tar.TypeCont {
		entry.Typeflag = tar.TypeReg
	}
	if entry.Typeflag != tar.TypeReg {
		entry.Size = 0
	}
	entry.Name = strings.Clone(path.Clean(given)) // or it would keep the whole of a long header in memory
	err := checkName(given)
	if err == nil {
		err = a.checkType(entry)
	}
	if err == nil {
		err = a.checkSize(entry.Size)
	}
	if err != nil {
		return errorAt(given, err)
	}
	return a.record(entry)
}

func checkName(name string) error {
	parts := strings.Split(name, "/")
	switch {
	case name == "":
		return errors.New("the entry has no name")
	case parts[0] == "" || slices.Contains(parts, ".."):
		return errors.New("the entry points outside the directory")
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > unix.NAME_MAX }):
		return unix.ENAMETOOLONG
	}
	return longpath.Check(name)
}

func (a *archive) checkType(entry *tar.Header) error {
	if earlier, seen := a.types[keyOf(entry.Name)]; seen && (earlier == tar.TypeDir) != (entry.Typeflag == tar.TypeDir) {
		return errors.New("the tar has this both as a directory and as something else")
	}
	switch entry.Typeflag {
	case tar.TypeReg, tar.TypeDir, tar.TypeFifo:
	case tar.TypeSymlink:
		if entry.Linkname == "" || len(entry.Linkname) >= unix.PathMax {
			return errors.New("the link's target is empty or too long")
		}
	case tar.TypeLink:
		if checkName(entry.Linkname) != nil {
			return fmt.Errorf("the hard link points outside the directory, to %.200s", display.Printable(entry.Linkname))
		}
		entry.Linkname = path.Clean(entry.Linkname)
		if target, seen := a.types[keyOf(entry.Linkname)]; !seen || target == tar.TypeDir {
			return fmt.Errorf("the hard link's target, %.200s, is not an earlier file of the tar", display.Printable(entry.Linkname))
		}
	case tar.TypeChar, tar.TypeBlock:
		return errors.New("a device cannot be made in a box")
	default:
		return fmt.Errorf("the entry has the unknown type %q", entry.Typeflag)
	}
	return nil
}

func (a *archive) checkSize(size int64) error {
	if size+fstree.MinEntrySize > a.room && a.moreRoom != nil {
		a.room += a.moreRoom()
	}
	switch {
	case size > maxContent-a.content:
		return fmt.Errorf("the files are larger than the limit of %d GiB", maxContent>>30)
	case size+fstree.MinEntrySize > a.room:
		return errNoRoom
	}
	a.content, a.room = a.content+size, a.room-size-fstree.MinEntrySize
	a.stream.N += size
	return nil
}

// record notes an entry, and the directories that it implies.
func (a *archive) record(entry *tar.Header) error {
	a.types[keyOf(entry.Name)] = entry.Typeflag
	for dir := path.Dir(entry.Name); ; dir = path.Dir(dir) {
		switch kind, seen := a.types[keyOf(dir)]; {
		case kind == tar.TypeDir:
			return nil
		case seen:
			return errorAt(entry.Name, fmt.Errorf("the entry could point outside the directory: %.200s is a link or a file", display.Printable(dir)))
		}
		if err := cmp.Or(a.budget.Spend(dir), a.checkSize(0)); err != nil {
			return errorAt(dir, err)
		}
		a.types[keyOf(dir)] = tar.TypeDir
	}
}
