package changes

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sparse"
)

const chunkSize = 128 << 10

// nextData returns the first offset from this one on that is not in a hole, or size.
func nextData(file *os.File, offset, size int64) int64 {
	start, err := file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	}
	return min(max(start, offset), size)
}

// equalContent compares two files of one size, and skips the holes that they share.
func equalContent(a, b *os.File, size int64) (bool, error) {
	length := min(size, chunkSize)
	inA, inB := make([]byte, length), make([]byte, length)
	for offset := int64(0); offset < size; offset += length {
		if size > chunkSize {
			offset = min(nextData(a, offset, size), nextData(b, offset, size))
		}
		length = min(size-offset, chunkSize)
		_, errA := a.ReadAt(inA[:length], offset)
		_, errB := b.ReadAt(inB[:length], offset)
		if err := errors.Join(errA, errB); errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil || !bytes.Equal(inA[:length], inB[:length]) {
			return false, err
		}
	}
	return true, nil
}

// copyContent fills an empty file, by reflink where it can. Holes stay holes.
func copyContent(to, from *os.File, size int64) error {
	if size == 0 || unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return nil
	}
	var written int64
	for start, length := range sparse.Extents(int(from.Fd()), size) {
		_, errFrom := from.Seek(start, io.SeekStart)
		_, errTo := to.Seek(start, io.SeekStart)
		if err := errors.Join(errFrom, errTo); err != nil {
			return cause(err)
		}
		copied, err := to.ReadFrom(io.LimitReader(from, length))
		if err != nil {
			return cause(err)
		}
		written = start + copied
	}
	if written == size {
		return nil
	}
	return cause(to.Truncate(size))
}

// cause drops the name from a file's error, where the caller has a better one.
func cause(err error) error {
	if errno, found := errors.AsType[unix.Errno](err); found {
		return errno
	}
	return err
}

// flusher makes writes durable: a few one by one, so as not to wait for other programs' data, and many
// by flushing their filesystems.
type flusher struct {
	count       int
	filesystems map[uint64]int
}

const flushedSingly = 32

func (f *flusher) add(fd int) error {
	if f.count++; f.count <= flushedSingly {
		if err := unix.Fsync(fd); !errors.Is(err, unix.EINVAL) {
			return err
		}
		return nil
	}
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	if _, known := f.filesystems[stat.Dev]; known || err != nil {
		return err
	}
	if f.filesystems == nil {
		f.filesystems = map[uint64]int{}
	}
	f.filesystems[stat.Dev], err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return err
}

func (f *flusher) addDir(d *dir) error {
	fd, err := unix.Openat(d.fd(), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) { // another user's drop box
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	return f.add(fd)
}

func (f *flusher) finish() (err error) {
	for _, fd := range f.filesystems {
		err = errors.Join(err, unix.Syncfs(fd))
		unix.Close(fd)
	}
	return err
}
