package files

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/glob"
)

// Export writes what a directory holds as a tar. For a file, the tar has that one entry.
// excluded is nil, or from [CompileExclusions].
func (f *FS) Export(dir string, excluded *glob.Set, out io.Writer) (err error) {
	defer addVerb(&err, "export")
	return f.pack(cmp.Or(dir, "."), followLink, ".", excluded, out)
}

// CopyToTar writes as a tar what [FS.CopyOut] would put in an empty directory.
func (f *FS) CopyToTar(path string, out io.Writer) (err error) {
	defer addVerb(&err, "copy")
	return f.pack(path, 0, nameOfCopy(path), nil, out)
}

// pack writes a tar of the file or tree at dir. A tree's top is given this name, or has no entry if the name is ".".
func (f *FS) pack(dir string, flags lookupFlags, name string, excluded *glob.Set, out io.Writer) error {
	source, err := f.openSource(dir, flags)
	if err != nil {
		return err
	}
	defer source.close()
	archive, w := fstree.NewTarWriter(out), f.newWalker(dir, name)
	w.excluded = excluded
	w.visit = func(entry *tar.Header, content io.Reader) error {
		file, _ := content.(*os.File)
		err := archive.WriteFile(entry, int(file.Fd())) // only an entry with a size is read
		if errors.Is(err, fstree.ErrTooManyHoles) {
			err = fmt.Errorf("%w; `lockrun box cp` to a directory keeps them as holes", err)
		}
		return errorAt(entry.Name, err)
	}
	if !source.IsDir() {
		w.prefix = path.Base(dir)
		err = w.visitFile(".", source)
	} else if name != "." {
		err = w.visit(describe(name, source), nil)
	}
	if err == nil && source.IsDir() {
		err = w.walkInside()
	}
	if err != nil {
		return err
	}
	return errorAt(dir, archive.Close())
}

// Import unpacks a tar, which may be gzipped, into a directory, which it makes if need be. The whole
// tar is checked first, so one that is refused changes nothing. The files belong to the user, unless keepOwners is set.
func (f *FS) Import(dir string, keepOwners bool, in io.Reader) (err error) {
	defer addVerb(&err, "import")
	if keepOwners {
		f.owners = ownersKept
	}
	checked, release, err := f.checkArchive(in)
	if err != nil {
		return err
	}
	defer release()
	f.setSubject(dir)
	if err := f.enter(unix.AT_FDCWD, dir, true); err != nil {
		return err
	}
	return f.unpack(dir, func(u *unpacker) error { return readArchive(checked, f.room, nil, u.add) })
}

// checkArchive checks a whole tar, and returns a way to read it again.
func (f *FS) checkArchive(in io.Reader) (again io.Reader, release func(), err error) {
	check := func(in io.Reader) error {
		return readArchive(in, f.room, f.findMoreRoom, f.ownerChecker())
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
