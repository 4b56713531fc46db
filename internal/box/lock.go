package box

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// lockDir locks the directory at a path. It tries again if that was renamed while it waited.
func lockDir(path string, how int) (*os.File, error) {
	for {
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Flock(int(dir.Fd()), how)
		}
		if err != nil {
			dir.Close()
			return nil, err
		}
		locked, _ := dir.Stat()
		if current, err := os.Stat(path); err == nil && os.SameFile(locked, current) {
			return dir, nil
		}
		dir.Close()
	}
}

// locked does work while no other caller starts, stops, copies or removes the box. The keeper never takes this lock.
func (b *Box) locked(work func() error) error {
	lock, err := lockDir(b.dir.Path, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return protocol.NoSuchBoxError(b.Name)
	} else if err != nil {
		return fmt.Errorf("box %s: %w", b.Name, textfile.Plain(err))
	}
	defer lock.Close()
	return work()
}

// withBoxesLocked does work while no other caller adds a box.
func withBoxesLocked(work func() error) error {
	lock, err := lockDir(boxesDir(), unix.LOCK_EX)
	if err != nil {
		return textfile.Plain(err)
	}
	defer lock.Close()
	return work()
}
