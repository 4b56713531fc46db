package source

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// maxMembers is far more files than an image's archive has, so a tar with more is a root filesystem.
const maxMembers = 100_000

// Directory returns the regular files beneath a root.
func Directory(root *os.Root) Files {
	return func(name string) (io.ReadCloser, int64, error) {
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil, 0, cause(err)
		}
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			file.Close()
			return nil, 0, errors.New("it is not a regular file")
		}
		return file, info.Size(), nil
	}
}

func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

type member struct {
	offset, size int64
	link         string
}

// Members records the position of each file in a tar.
type Members map[string]member

// Scan reads a tar's headers. position tells how far the stream has been read. It returns
// [ErrNoImage] as soon as the tar is plainly a root filesystem.
func Scan(stream io.Reader, position func() int64) (Members, error) {
	members := Members{}
	archive := tar.NewReader(stream)
	for count := 0; ; count++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && count == 0:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return members, nil
		case count == 0 && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)):
			return nil, errors.New("it is not a tar, plain or compressed with gzip, zstd, bzip2 or xz")
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return nil, fmt.Errorf("read the tar: %w", err)
		}
		name := clean(header.Name)
		first, _, _ := strings.Cut(name[1:], "/")
		if count == maxMembers || slices.Contains([]string{"bin", "dev", "etc", "lib", "usr"}, first) {
			return nil, ErrNoImage
		}
		switch {
		case len(name)+len(header.Linkname) > 1024:
		case header.Typeflag == tar.TypeReg:
			members[name] = member{offset: position(), size: header.Size}
		case header.Typeflag == tar.TypeSymlink: // docker save links a layer that comes twice
			members[name] = member{link: path.Join(path.Dir(name), header.Linkname)}
		case header.Typeflag == tar.TypeLink:
			members[name] = member{link: clean(header.Linkname)}
		}
	}
}

// clean copies the name, which would otherwise keep the whole of a long header in memory.
func clean(name string) string { return strings.Clone(path.Clean("/" + name)) }

// MayHoldImage reports whether the tar has any of the files that identify an image's archive.
func (m Members) MayHoldImage() bool {
	return slices.ContainsFunc([]string{"/oci-layout", "/manifest.json", "/repositories"}, func(name string) bool { return m[name] != member{} })
}

// In returns the members as files of the uncompressed tar.
func (m Members) In(archive io.ReaderAt) Files {
	return func(name string) (io.ReadCloser, int64, error) {
		name = path.Clean("/" + name)
		for range 8 {
			found, ok := m[name]
			if !ok {
				return nil, 0, fmt.Errorf("%w in the archive", ErrNotFound)
			}
			if name = found.link; name == "" {
				return io.NopCloser(io.NewSectionReader(archive, found.offset, found.size)), found.size, nil
			}
		}
		return nil, 0, syscall.ELOOP
	}
}
