package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

type restoreRequest struct {
	Saved safejson.Name
	Dests []safejson.Name
	// IsRollback is set if the next snapshot of the one tree will build on this one.
	IsRollback bool
}

// Restore makes dest, a directory that does not exist, a tree like the one that was saved. It is for the box that
// has the snapshot. The caller holds a lease on any shared layers.
func Restore(saved, dest string) error {
	_, err := restoreJob(restoreRequest{safejson.Name(saved), namesOf([]string{dest}), true})
	return describe("restore", err)
}

// RestoreForks is [Restore] for any number of other boxes.
func RestoreForks(saved string, dests []string) error {
	_, err := restoreJob(restoreRequest{safejson.Name(saved), namesOf(dests), false})
	return describe("restore", err)
}

// restorer makes trees from one snapshot.
type restorer struct {
	*reader
	index  []byte
	stacks stack.Set
	syncer fstree.Syncer
	// made has the new regular files as they are on disk, so that the next Save need not read them.
	made []*record
}

func restore(request restoreRequest, _ []*os.File) (none struct{}, err error) {
	r := &restorer{syncer: fstree.Syncer{Deferred: true}}
	if r.reader, err = openReader(string(request.Saved)); err != nil {
		return none, err
	}
	defer r.close()
	if r.index, err = loadIndex(r.dir, indexName); err == nil {
		r.stacks, err = Stacks(string(request.Saved))
	}
	if err != nil || isLayered(r.index) && r.stacks == nil {
		return none, cmp.Or(err, errDamaged)
	}
	var dests []string
	for _, dest := range request.Dests {
		dests = append(dests, string(dest))
	}
	err = inNewDirs(dests, func() (err error) {
		for i := 0; err == nil && i < len(dests); i++ {
			err = r.fill(dests[i])
		}
		return cmp.Or(err, r.syncer.Finish())
	})
	if err == nil && request.IsRollback {
		r.rememberFiles()
	}
	return none, err
}

func (r *restorer) fill(dest string) error {
	r.made = nil
	err := build(dest, &r.syncer, func(b *builder) error {
		return parseIndex(r.index, func(saved *record) error {
			err := b.add(saved, func(fd int) error { return r.copyContent(fd, saved) })
			if err == nil && saved.IsRegular() {
				saved.Entry, err = b.dir.Lstat(saved.name)
				r.made = append(r.made, saved)
			}
			return b.dir.ErrorAt(saved.name, err)
		})
	})
	for path, layers := range r.stacks {
		if err == nil {
			err = writeAndSync(dest+"/"+path+stack.BaseSuffix, layers, &r.syncer)
		}
	}
	return err
}

// rememberFiles ignores a failure, which only makes the next Save slower.
func (r *restorer) rememberFiles() {
	if isLayered(r.index) && !slices.ContainsFunc(r.made, func(file *record) bool { return file.linkGroup != 0 }) {
		return // there are only lockrun's own small files
	}
	_ = writeIndex(r.dir, restoredName, packedVersion, func(add func(*record) error) error {
		for _, file := range r.made {
			if err := add(file); err != nil {
				return err
			}
		}
		return awaitClockTick(r.dir)
	})
}

const maxOpenDataFiles = 64

// reader is an open snapshot.
type reader struct {
	// data is nil if it cannot be opened. The index then says why: the snapshot is unfinished, or of another version.
	dir, data *fstree.Dir
	files     map[int64]dataFile
	copier    fstree.Copier
}

type dataFile struct {
	fd   int
	size int64
}

func dataFileName(id int64) string { return fmt.Sprintf("%016x", id) }

func openReader(path string) (*reader, error) {
	dir, err := fstree.OpenDir(path, fstree.Options{Frozen: true})
	if err != nil {
		return nil, err
	}
	data, _ := dir.Enter(dataName)
	return &reader{dir: dir, data: data, files: map[int64]dataFile{}}, nil
}

// open returns the data file that holds a record's content. It stays open until the next call.
func (s *reader) open(r *record) (file dataFile, err error) {
	if s.data == nil {
		return file, errDamaged
	}
	file, isOpen := s.files[r.dataID]
	if !isOpen {
		if len(s.files) == maxOpenDataFiles {
			s.closeFiles()
		}
		if file.fd, err = s.data.OpenFile(dataFileName(r.dataID)); errors.Is(err, unix.ENOENT) {
			return file, errDamaged
		} else if err != nil {
			return file, err
		}
		file.size, _ = unix.Seek(file.fd, 0, unix.SEEK_END)
		s.files[r.dataID] = file
	}
	if r.Size > file.size-r.offset {
		return file, errDamaged
	}
	return file, nil
}

func (s *reader) copyContent(to int, r *record) error {
	if r.Size == 0 {
		return nil
	}
	file, err := s.open(r)
	switch {
	case err != nil:
		return err
	case file.size == r.Size:
		return s.copier.Copy(to, file.fd, r.Size)
	}
	return s.copier.CopyRange(to, 0, file.fd, r.offset, r.Size)
}

// hasContent reports whether a record's stored content is that of a file of the same size.
func (s *reader) hasContent(r *record, fd int) bool {
	file, err := s.open(r)
	if err != nil {
		return false
	}
	equal, _ := s.copier.Equal(fd, file.fd, r.offset, r.Size)
	return equal
}

func (s *reader) closeFiles() {
	for _, file := range s.files {
		unix.Close(file.fd)
	}
	clear(s.files)
}

func (s *reader) close() {
	s.closeFiles()
	_, _ = s.data.Close(), s.dir.Close()
}
