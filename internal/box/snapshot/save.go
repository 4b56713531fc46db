package snapshot

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// A file smaller than packBelow shares a data file with others, so it costs no inode, and no link in each later snapshot.
const packBelow = 1 << 20

// saver stores the content of a new snapshot.
type saver struct {
	copier fstree.Copier
	syncer fstree.Syncer
	data   *fstree.Dir
	// written has the IDs of the new data files. One of them is the pack, which takes the small files.
	written []int64
	packEnd location
	packFD  int

	previous *reader
	// before has the previous snapshot's regular files, by inode.
	before map[uint64]*record
	// By data file, bytesInUse is how much of it the previous snapshot needs, and shared is whether it could be linked.
	bytesInUse  map[int64]int64
	shared      map[int64]bool
	trustCtimes bool
}

type saveRequest struct{ Source, Dest, Previous safejson.Name }

// Save makes dest, a directory that does not exist, a snapshot of the tree at source. What has not
// changed since previous is shared with it and not copied. previous is "", or the snapshot that the
// tree was last saved to or restored from. The snapshot is on disk when Save returns.
func Save(source, dest, previous string) error {
	_, err := saveJob(saveRequest{safejson.Name(source), safejson.Name(dest), safejson.Name(previous)})
	return describe("save", err)
}

func saveTree(r saveRequest, _ []*os.File) (struct{}, error) {
	source, dest := string(r.Source), string(r.Dest)
	return struct{}{}, inNewDirs([]string{dest}, func() error {
		return save(source, dest, string(r.Previous), packedVersion, func(_ *saver, index *scanner) error { return index.scan(source) })
	})
}

// save stores the records that fill has the scanner emit.
func save(source, dest, previous string, version int, fill func(*saver, *scanner) error) error {
	dir, err := fstree.OpenDir(dest, fstree.Options{Frozen: true})
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	s := &saver{packFD: noFile, trustCtimes: hasReliableCtimes(source), shared: map[int64]bool{}, syncer: fstree.Syncer{Deferred: true}}
	if s.data, err = dir.MakeDir(dataName); err != nil {
		return err
	}
	defer func() { _ = s.data.Close() }()
	defer func() { unix.Close(s.packFD) }()
	// Whatever cannot be read of the previous snapshot is just not shared.
	if s.previous, err = openReader(previous); err == nil {
		defer s.previous.close()
		s.readPrevious()
	}
	return writeIndex(dir, indexName, version, func(add func(*record) error) error {
		err := fill(s, newScanner(s.reuse, func(r *record, content int) error {
			if content != noFile && r.Size > 0 {
				if err := s.store(r, content); err != nil {
					return err
				}
			}
			return add(r)
		}))
		if err == nil {
			err = errors.Join(s.addDataToSync(), awaitClockTick(dir))
		}
		return cmp.Or(err, s.syncer.Finish())
	})
}

func (s *saver) readPrevious() {
	s.before, s.bytesInUse = map[uint64]*record{}, map[int64]int64{}
	note := func(r *record) error {
		if r.IsRegular() {
			s.before[r.Inode] = r
		}
		return nil
	}
	_ = readIndex(s.previous.dir, indexName, note)
	for _, r := range s.before {
		s.bytesInUse[r.dataID] += r.Size
	}
	_ = readIndex(s.previous.dir, restoredName, note)
}

// reuse fills in the record of a file that has not changed.
func (s *saver) reuse(r *record) bool {
	old := s.before[r.Inode]
	if !s.trustCtimes || old == nil || !looksUnchanged(old.Entry, r.Entry) || !s.share(old) {
		return false
	}
	r.location, r.xattrs = old.location, old.xattrs
	return true
}

// share links the data file with an earlier record's content into the new snapshot, unless most of that file is no longer needed.
func (s *saver) share(old *record) bool {
	if old.Size == 0 {
		return true
	}
	shared, tried := s.shared[old.dataID]
	if !tried {
		name, inUse := dataFileName(old.dataID), s.bytesInUse[old.dataID]
		file, _ := s.previous.data.Lstat(name)
		shared = file.Exists() && inUse <= file.Size && file.Size <= 2*inUse && unix.Linkat(s.previous.data.FD(), name, s.data.FD(), name, 0) == nil
		s.shared[old.dataID] = shared
	}
	return shared
}

// store gives a regular file's content a location.
func (s *saver) store(r *record, content int) error {
	if s.trustCtimes {
		if err := cleanMappedPages(content); err != nil {
			return err
		}
	}
	// The content may be the same even so, since a rename or a chmod moves the ctime too.
	if old := s.before[r.Inode]; old != nil && old.Size == r.Size && s.previous.hasContent(old, content) && s.share(old) {
		r.location = old.location
		return nil
	}
	if r.Size < packBelow && !fstree.HasHoles(content, r.Size) {
		return s.addToPack(r, content)
	}
	fd, err := s.newDataFile(&r.location)
	if err != nil {
		return err
	}
	err = s.copier.Copy(fd, content, r.Size)
	_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // start the writeback, so that sync waits less
	return errors.Join(err, unix.Close(fd))
}

func (s *saver) addToPack(r *record, content int) (err error) {
	if s.packFD == noFile {
		if s.packFD, err = s.newDataFile(&s.packEnd); err != nil {
			return err
		}
	}
	r.location = s.packEnd
	s.packEnd.offset += r.Size
	return s.copier.CopyRange(s.packFD, r.offset, content, 0, r.Size)
}

func (s *saver) newDataFile(start *location) (int, error) {
	*start = location{dataID: rand.Int64()}
	s.written = append(s.written, start.dataID)
	return s.data.CreateFile(dataFileName(start.dataID), 0o400)
}

// addDataToSync gives the syncer the new data files, and the links to old ones.
func (s *saver) addDataToSync() error {
	err := s.syncer.AddDir(s.data)
	for i := 0; err == nil && i < len(s.written); i++ {
		var fd int
		if fd, err = s.data.OpenFile(dataFileName(s.written[i])); err == nil {
			err = errors.Join(s.syncer.Add(fd), unix.Close(fd))
		}
	}
	return err
}
