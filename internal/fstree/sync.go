package fstree

import (
	"errors"

	"golang.org/x/sys/unix"
)

const maxSyncedSingly = 32

// Syncer makes writes durable. It syncs the first few files one by one, which does not wait for other programs'
// data. For more it is quicker to sync their filesystems, in [Syncer.Finish]. The zero Syncer is ready for use.
type Syncer struct {
	count int
	// filesystems has a descriptor on each device that is still to be synced.
	filesystems map[uint64]int
}

// Add takes a file that has been written. The caller may then close it.
func (s *Syncer) Add(fd int) error {
	if s.count++; s.count <= maxSyncedSingly {
		return fsync(fd)
	}
	e, err := Lstat(fd, "")
	if _, known := s.filesystems[e.Device]; known || err != nil {
		return err
	}
	if s.filesystems == nil {
		s.filesystems = map[uint64]int{}
	}
	s.filesystems[e.Device], err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return err
}

// AddDir takes a directory whose entries have changed.
func (s *Syncer) AddDir(d *Dir) error {
	fd, err := d.OpenSelf()
	if errors.Is(err, unix.EACCES) { // a directory that can be written but not read cannot be synced
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	return s.Add(fd)
}

// Finish returns once all that was added is on disk.
func (s *Syncer) Finish() (err error) {
	for _, fd := range s.filesystems {
		err = errors.Join(err, unix.Syncfs(fd))
		unix.Close(fd)
	}
	s.filesystems = nil
	return err
}

// fsync ignores EINVAL, which means that the filesystem has nothing to sync.
func fsync(fd int) error {
	if _, err := ignoringEINTR(func() (int, error) { return 0, unix.Fsync(fd) }); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}
