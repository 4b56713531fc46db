package fstree

import (
	"errors"

	"golang.org/x/sys/unix"
)

const maxSyncedSingly = 32

// Syncer makes writes durable. It syncs the first few files one by one, which does not wait for other programs'
// data. For more it is quicker to sync their filesystems, in [Syncer.Finish]. The zero Syncer is ready for use.
type Syncer struct {
	// Deferred puts off even the first few until Finish, where they can share one commit of the filesystem's journal.
	Deferred bool

	count   int
	waiting []int
	// filesystems has a descriptor on each device that is still to be synced.
	filesystems map[uint64]int
}

// Add takes a file that has been written. The caller may then close it.
func (s *Syncer) Add(fd int) error {
	if s.count++; s.count <= maxSyncedSingly && s.Deferred {
		fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			s.waiting = append(s.waiting, fd)
			_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // only starts the writeback
		}
		return err
	} else if s.count <= maxSyncedSingly {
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

// AddPath takes one of lockrun's own files or directories.
func (s *Syncer) AddPath(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ErrorAt(path, err)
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
	for _, fd := range s.waiting {
		err = errors.Join(err, fsync(fd))
		unix.Close(fd)
	}
	s.filesystems, s.waiting = nil, nil
	return err
}

// fsync ignores EINVAL, which means that the filesystem has nothing to sync.
func fsync(fd int) error {
	if _, err := ignoringEINTR(func() (int, error) { return 0, unix.Fsync(fd) }); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}
