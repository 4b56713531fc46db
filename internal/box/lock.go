package box

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// locked does work while no other caller starts, stops, copies or removes the box. The keeper never takes this lock.
func (b *Box) locked(work func() error) error {
	lock, err := fstree.LockDir(b.dir.Path, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return protocol.NoSuchBoxError(b.Name)
	} else if err != nil {
		return fmt.Errorf("box %s: %w", b.Name, textfile.Plain(err))
	}
	err = work()
	lock.Close()
	return errors.Join(err, b.reclaim())
}

// withBoxesLocked does work while no other caller adds a box.
func withBoxesLocked(work func() error) error {
	lock, err := fstree.LockDir(boxesDir(), unix.LOCK_EX)
	if err != nil {
		return textfile.Plain(err)
	}
	defer lock.Close()
	return work()
}
