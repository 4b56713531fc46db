package snapshot

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

func restore(saved, dest string) error {
	snapshot, err := openReader(saved)
	if err != nil {
		return err
	}
	defer snapshot.close()
	// made has the new regular files as they are on disk, so that the next Save need not read them.
	var made []*record
	err = build(dest, func(b *builder) error {
		return readIndex(snapshot.dir, indexName, func(r *record) error {
			err := b.add(r, func(fd int) error { return snapshot.copyContent(fd, r) })
			if err == nil && r.IsRegular() {
				r.Entry, err = b.dir.Lstat(r.name)
				made = append(made, r)
			}
			return b.dir.ErrorAt(r.name, err)
		})
	})
	if err != nil {
		return err
	}
	// If this fails, the next Save is only slower.
	_ = writeIndex(snapshot.dir, restoredName, func(add func(*record) error) error {
		for _, r := range made {
			if err := add(r); err != nil {
				return err
			}
		}
		return awaitClockTick(snapshot.dir)
	})
	return nil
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
