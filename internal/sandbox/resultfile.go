package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/textfile"
	"github.com/lockrun/lockrun/internal/view"
)

// ResultFile is where --result goes. It may lie where the command can write, so no link that the
// command leaves in its place is followed, and no file that it leaves there survives.
type ResultFile struct {
	file *os.File
	// dir has no links; it is "" for a stream, such as /dev/fd/3, which is only written to.
	dir, name string
}

// OpenResultFile creates the file before the run, so that a bad path costs no work.
func OpenResultFile(path string) (*ResultFile, error) {
	r, err := openResultFile(path)
	if err != nil {
		return nil, fmt.Errorf("--result %w", textfile.Plain(err))
	}
	return r, nil
}

func openResultFile(path string) (*ResultFile, error) {
	if view.Within(path, "/proc") || view.Within(path, "/dev") && !view.Within(path, "/dev/shm") {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		return &ResultFile{file: file}, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return nil, &os.PathError{Path: path, Err: errors.Unwrap(err)}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o666)
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("%s is a symbolic link; name the file itself", path)
	}
	return &ResultFile{file: file, dir: dir, name: filepath.Base(path)}, err
}

// Write writes the result and closes the file.
func (r *ResultFile) Write(result Result) error {
	text, err := json.Marshal(result)
	if err == nil && r.dir != "" {
		err = r.reclaim()
	}
	if err == nil {
		_, err = r.file.Write(append(text, '\n'))
	}
	if err := errors.Join(err, r.file.Close()); err != nil {
		return fmt.Errorf("write the result: %w", textfile.Plain(err))
	}
	return nil
}

// reclaim empties the file, or makes it anew if the command has put something else at its path.
func (r *ResultFile) reclaim() error {
	path := filepath.Join(r.dir, r.name)
	opened, err := r.file.Stat()
	if err != nil || !opened.Mode().IsRegular() {
		return err
	}
	if current, err := os.Lstat(path); err == nil && os.SameFile(opened, current) {
		return r.file.Truncate(0)
	}
	dir, err := unix.Openat2(unix.AT_FDCWD, r.dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return fmt.Errorf("the command removed or replaced %s: %w", r.dir, err)
	}
	defer unix.Close(dir)
	_ = unix.Unlinkat(dir, r.name, 0) // the exclusive create reports whatever stays
	fd, err := unix.Openat(dir, r.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return fmt.Errorf("the command replaced %s: %w", path, err)
	}
	r.file.Close()
	r.file = os.NewFile(uintptr(fd), path)
	return nil
}
