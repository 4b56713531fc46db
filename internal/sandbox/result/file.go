package result

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// File is where --result goes. It may lie where the command can write, so no link that the
// command leaves in its place is followed, and no file that it leaves there survives.
type File struct {
	file *os.File
	// dir has no symbolic links in it. It is "" for a stream, such as /dev/fd/3, which is only written to.
	dir, name string
	mode      os.FileMode
}

// OpenFile creates the file before the run, so that a bad path costs no work.
func OpenFile(path string) (*File, error) {
	f, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("--result %w", textfile.Plain(err))
	}
	return f, nil
}

func openFile(path string) (*File, error) {
	if hostpath.Within(path, "/proc") || hostpath.Within(path, "/dev") && !hostpath.Within(path, "/dev/shm") {
		file, err := procfd.TakeOutput(path)
		return &File{file: file}, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return nil, &os.PathError{Path: path, Err: errors.Unwrap(err)}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o666)
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("%s is a symbolic link; name the file itself", path)
	}
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{file: file, dir: dir, name: filepath.Base(path), mode: info.Mode()}, nil
}

// Write writes the result and closes the file.
func (f *File) Write(result Result) error {
	text, err := json.Marshal(result)
	if err == nil && f.dir != "" {
		err = f.reclaim()
	}
	if err == nil {
		_, err = f.file.Write(append(display.PrintableJSON(text), '\n'))
	}
	if err := errors.Join(err, f.file.Close()); err != nil {
		return fmt.Errorf("write the result: %w", textfile.Plain(err))
	}
	return nil
}

// reclaim empties the file, or makes it anew if the command has put something else at its path.
func (f *File) reclaim() error {
	opened, err := f.file.Stat()
	if err != nil || !opened.Mode().IsRegular() {
		return err
	}
	path := filepath.Join(f.dir, f.name)
	if current, err := os.Lstat(path); err == nil && os.SameFile(opened, current) && opened.Mode() == f.mode {
		return f.file.Truncate(0)
	}
	fd, err := recreate(f.dir, f.name, uint32(f.mode.Perm()))
	if err != nil {
		return fmt.Errorf("the command replaced %s: %w", path, err)
	}
	f.file.Close()
	f.file = os.NewFile(uintptr(fd), path)
	return nil
}

// recreate makes a file and the directories that led to it, without following a link.
func recreate(dirPath, name string, mode uint32) (int, error) {
	const dirFlags = unix.O_PATH | unix.O_DIRECTORY
	dir, err := unix.Open("/", dirFlags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { unix.Close(dir) }()
	for part := range strings.FieldsFuncSeq(dirPath, func(r rune) bool { return r == '/' }) {
		next, err := openAt(dir, part, dirFlags, 0)
		if err != nil {
			restoreOwnerRights(dir)
			if next, err = openAt(dir, part, dirFlags, 0); err != nil {
				_ = unix.Unlinkat(dir, part, 0)
				_ = unix.Mkdirat(dir, part, 0o777)
				next, err = openAt(dir, part, dirFlags, 0)
			}
		}
		if err != nil {
			return -1, err
		}
		unix.Close(dir)
		dir = next
	}
	restoreOwnerRights(dir)
	// The exclusive create reports whatever stays.
	if errors.Is(unix.Unlinkat(dir, name, 0), unix.EISDIR) {
		_ = unix.Renameat(dir, name, dir, fmt.Sprintf("displaced-%016x", rand.Uint64()))
	}
	return openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
}

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	return unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
}

// restoreOwnerRights gives a directory's owner back the rights that the command may have taken away.
func restoreOwnerRights(dir int) {
	var stat unix.Stat_t
	if unix.Fstat(dir, &stat) == nil && stat.Mode&unix.S_IRWXU != unix.S_IRWXU {
		_ = unix.Chmod(procfd.Path(dir), stat.Mode|unix.S_IRWXU)
	}
}
