package files

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sparse"
)

// Export writes what a directory holds as a tar. For a file, the tar has that one entry.
func (f *FS) Export(dir string, out io.Writer) (err error) {
	defer explain(&err, "export")
	return f.pack(cmp.Or(dir, "."), followLink, ".", out)
}

// CopyToTar writes as a tar what [FS.CopyOut] would put in an empty directory.
func (f *FS) CopyToTar(path string, out io.Writer) (err error) {
	defer explain(&err, "copy")
	return f.pack(path, 0, nameOfCopy(path), out)
}

// pack writes a tar in which a directory has a name, or for "." is left out.
func (f *FS) pack(dir string, flags lookupFlags, name string, out io.Writer) error {
	source, err := f.openSource(dir, flags)
	if err != nil {
		return err
	}
	defer source.close()
	buffered := bufio.NewWriterSize(out, 256<<10)
	entries, buffer := tar.NewWriter(buffered), make([]byte, 256<<10)
	var holes int64
	w := &walker{FS: f, source: dir, prefix: name, visit: func(entry *tar.Header, content io.Reader) error {
		if file, onDisk := content.(*os.File); onDisk && entry.Size > 0 {
			if holes += min(holesIn(file, entry.Size), maxHoles+1); holes > maxHoles {
				return errorAt(entry.Name, fmt.Errorf("the holes in sparse files pass a tar's limit of %d GiB; `lockrun box cp` to a directory keeps them as holes", maxHoles>>30))
			}
			content = io.NewSectionReader(file, 0, entry.Size)
		}
		if err := writeEntry(entries, *entry, content, buffer); err != nil {
			return errorAt(entry.Name, err)
		}
		return nil
	}}
	if !source.isDir() {
		w.prefix = path.Base(dir)
		err = w.visitFile(".", source)
	} else if name != "." {
		err = w.visit(describe(name, source), nil)
	}
	if err == nil && source.isDir() {
		err = w.walkInside()
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(entries.Close(), buffered.Flush()); err != nil {
		return errorAt(dir, err)
	}
	return nil
}

// maxHoles bounds the zeros that sparse files add to a tar. They cost a box nothing.
const maxHoles = 4 << 30

// holesIn moves the file's offset.
func holesIn(file *os.File, size int64) int64 {
	holes := size
	for _, length := range sparse.Extents(int(file.Fd()), size) {
		holes -= length
	}
	return holes
}

func writeEntry(entries *tar.Writer, entry tar.Header, content io.Reader, buffer []byte) error {
	if entry.Typeflag == tar.TypeDir {
		entry.Name += "/"
	}
	if err := entries.WriteHeader(&entry); err != nil || entry.Size == 0 {
		return err
	}
	written, err := io.CopyBuffer(entries, io.LimitReader(content, entry.Size), buffer)
	if err == nil && written < entry.Size {
		return errShrank
	}
	return err
}

// Import unpacks a tar, which may be gzipped, into a directory, which it makes if need be. The whole
// tar is checked first, so one that is refused changes nothing. The files belong to the user.
func (f *FS) Import(dir string, in io.Reader) (err error) {
	defer explain(&err, "import")
	checked, release, err := f.checkArchive(in)
	if err != nil {
		return err
	}
	defer release()
	f.about(dir)
	if err := f.enter(unix.AT_FDCWD, dir, true); err != nil {
		return err
	}
	return f.unpack(dir, func(u *unpacker) error { return readArchive(checked, f.room, u.add) })
}

// checkArchive reads a tar through, and returns a way to read it again.
func (f *FS) checkArchive(in io.Reader) (again io.Reader, release func(), err error) {
	check := func(in io.Reader) error {
		a := archive{room: f.room, moreRoom: f.findMoreRoom}
		return a.read(in, func(*tar.Header, io.Reader) error { return nil })
	}
	if seeker, ok := in.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			if err := check(in); err != nil {
				return nil, nil, err
			}
			_, err = seeker.Seek(start, io.SeekStart)
			return in, func() {}, err
		}
	}
	spool, err := newSpool()
	if err != nil {
		return nil, nil, fmt.Errorf("needs a temporary file for a tar from a pipe (set TMPDIR to move it): %w", err)
	}
	if err = check(io.TeeReader(in, spool)); err == nil {
		_, err = spool.Seek(0, io.SeekStart)
	}
	if err != nil {
		spool.Close()
		return nil, nil, err
	}
	return spool, func() { spool.Close() }, nil
}

// newSpool returns a file of the host's that has no name.
func newSpool() (*os.File, error) {
	spool, err := os.OpenFile(os.TempDir(), os.O_RDWR|unix.O_TMPFILE, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) {
		if spool, err = os.CreateTemp("", "lockrun-import-"); err == nil {
			os.Remove(spool.Name())
		}
	}
	return spool, err
}
