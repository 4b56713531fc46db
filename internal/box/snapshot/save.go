package snapshot

import (
	"errors"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

const (
	// A file smaller than packBelow shares a data file with others, so it costs no inode, and no link in each later snapshot.
	packBelow = 1 << 20
	// With more new data files than this, it is quicker to sync the whole filesystem.
	maxSyncs = 64
)

// saver stores the content of a new snapshot.
type saver struct {
	copier
	data int
	// written has the new data files. pack, one of them, takes the small files.
	written []int64
	pack    place
	packFD  int

	previous *stored
	// before has the previous snapshot's regular files, by inode.
	before map[int64]*record
	// inUse is how much of each data file the previous snapshot needs, and shared tells which could be linked.
	inUse       map[int64]int64
	shared      map[int64]bool
	soundStamps bool
}

func save(source string, dest int, previous string) (err error) {
	s := &saver{packFD: noFile, soundStamps: stampsAreSound(source), shared: map[int64]bool{}}
	if err := unix.Mkdirat(dest, dataName, 0o700); err != nil {
		return err
	}
	if s.data, err = openDir(dest, dataName); err != nil {
		return err
	}
	defer s.close()
	s.recall(previous)
	err = writeIndex(dest, indexName, func(add func(*record) error) error {
		tree := &scanner{known: s.known, emit: func(r *record, content int) error {
			if content != noFile {
				if err := s.store(r, content); err != nil {
					return err
				}
			}
			return add(r)
		}}
		if err := tree.scan(source); err != nil {
			return err
		}
		return errors.Join(s.sync(), awaitTick(dest))
	})
	if err != nil {
		return err
	}
	return unix.Fsync(dest)
}

func (s *saver) close() {
	unix.Close(s.data)
	unix.Close(s.packFD)
	if s.previous != nil {
		s.previous.close()
	}
}

// recall reads the previous snapshot. Whatever of it cannot be read is just not shared.
func (s *saver) recall(previous string) {
	if s.previous, _ = openStored(previous); s.previous == nil {
		return
	}
	s.before, s.inUse = map[int64]*record{}, map[int64]int64{}
	note := func(r *record) error {
		if r.kind() == unix.S_IFREG {
			s.before[r.inode] = r
		}
		return nil
	}
	_ = readIndex(s.previous.dir, indexName, note)
	for _, r := range s.before {
		s.inUse[r.data] += r.size
	}
	_ = readIndex(s.previous.dir, restoredName, note)
}

// known fills in the record of a file whose stamp shows it to be unchanged.
func (s *saver) known(r *record) bool {
	old := s.before[r.inode]
	if !s.soundStamps || old == nil || old.stamp != r.stamp || !s.share(old) {
		return false
	}
	r.place, r.xattrs = old.place, old.xattrs
	return true
}

// share links the data file with an earlier record's content into the new snapshot, unless most of it
// is of no more use.
func (s *saver) share(old *record) bool {
	if old.size == 0 {
		return true
	}
	shared, tried := s.shared[old.data]
	if !tried {
		var stat unix.Stat_t
		name := dataFileName(old.data)
		shared = unix.Fstatat(s.previous.data, name, &stat, 0) == nil &&
			s.inUse[old.data] <= stat.Size && stat.Size <= 2*s.inUse[old.data] &&
			unix.Linkat(s.previous.data, name, s.data, name, 0) == nil
		s.shared[old.data] = shared
	}
	return shared
}

// store gives a regular file's content a place.
func (s *saver) store(r *record, content int) error {
	if r.size == 0 {
		return nil
	}
	if s.soundStamps {
		if err := armMappings(content); err != nil {
			return err
		}
	}
	// A rename or a chmod moves the ctime too.
	if old := s.before[r.inode]; old != nil && old.size == r.size {
		if file, err := s.previous.open(old); err == nil && s.same(content, r.size, file.fd, old.offset) && s.share(old) {
			r.place = old.place
			return nil
		}
	}
	if r.size < packBelow && !hasHoles(content, r.size) {
		return s.addToPack(r, content)
	}
	fd, err := s.newDataFile(&r.place)
	if err != nil {
		return err
	}
	err = s.copyFile(fd, content, r.size)
	_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // only a head start for sync
	return errors.Join(err, unix.Close(fd))
}

func (s *saver) addToPack(r *record, content int) (err error) {
	if s.packFD == noFile {
		if s.packFD, err = s.newDataFile(&s.pack); err != nil {
			return err
		}
	}
	r.place = s.pack
	s.pack.offset += r.size
	return s.copyRange(s.packFD, r.offset, content, 0, r.size)
}

func (s *saver) newDataFile(at *place) (int, error) {
	*at = place{data: rand.Int64()}
	s.written = append(s.written, at.data)
	return createFile(s.data, dataFileName(at.data), 0o400)
}

// sync puts the new data files, and the links to old ones, on disk.
func (s *saver) sync() error {
	if len(s.written) > maxSyncs {
		return unix.Syncfs(s.data)
	}
	for _, id := range s.written {
		fd, err := unix.Openat(s.data, dataFileName(id), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Fsync(fd), unix.Close(fd)); err != nil {
			return err
		}
	}
	return unix.Fsync(s.data)
}
