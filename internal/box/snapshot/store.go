package snapshot

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// maxOpenData is how many data files stay open at once.
const maxOpenData = 64

// stored is a snapshot that is being read.
type stored struct {
	dir, data int
	files     map[int64]dataFile
}

type dataFile struct {
	fd   int
	size int64
}

func dataFileName(id int64) string { return fmt.Sprintf("%016x", id) }

func openStored(path string) (*stored, error) {
	dir, err := openDir(unix.AT_FDCWD, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// If this fails, the index says why: the snapshot is unfinished, or of another version.
	data, _ := openDir(dir, dataName)
	return &stored{dir: dir, data: data, files: map[int64]dataFile{}}, nil
}

// open returns the data file that holds a record's content. It stays open until the next call.
func (s *stored) open(r *record) (dataFile, error) {
	file, isOpen := s.files[r.data]
	if !isOpen {
		if len(s.files) == maxOpenData {
			s.closeFiles()
		}
		fd, err := unix.Openat(s.data, dataFileName(r.data), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBADF) {
			return file, errDamaged
		} else if err != nil {
			return file, err
		}
		file.fd = fd
		file.size, _ = unix.Seek(fd, 0, unix.SEEK_END)
		s.files[r.data] = file
	}
	if r.size > file.size-r.offset {
		return file, errDamaged
	}
	return file, nil
}

func (s *stored) closeFiles() {
	for _, file := range s.files {
		unix.Close(file.fd)
	}
	clear(s.files)
}

func (s *stored) close() {
	s.closeFiles()
	unix.Close(s.data)
	unix.Close(s.dir)
}

func restore(saved string, dest int) error {
	snapshot, err := openStored(saved)
	if err != nil {
		return err
	}
	defer snapshot.close()
	var made []*record
	var c copier
	b := &builder{top: dest, made: func(r *record, now stamp) {
		r.stamp = now
		made = append(made, r)
	}}
	err = b.build(func() error {
		return readIndex(snapshot.dir, indexName, func(r *record) error {
			return b.errorAt(r.name, b.add(r, func(fd int) error { return snapshot.copyOut(&c, fd, r) }))
		})
	})
	if err != nil {
		return err
	}
	// Without this note the next snapshot is only dearer.
	_ = writeIndex(snapshot.dir, restoredName, func(add func(*record) error) error {
		for _, r := range made {
			if err := add(r); err != nil {
				return err
			}
		}
		return awaitTick(snapshot.dir)
	})
	return nil
}

func (s *stored) copyOut(c *copier, to int, r *record) error {
	if r.size == 0 {
		return nil
	}
	file, err := s.open(r)
	switch {
	case err != nil:
		return err
	case file.size == r.size:
		return c.copyFile(to, file.fd, r.size)
	}
	return c.copyRange(to, 0, file.fd, r.offset, r.size)
}

func copyTree(source string, dest int) error {
	var c copier
	b := &builder{top: dest}
	s := &scanner{emit: func(r *record, content int) error {
		return b.add(r, func(fd int) error { return c.copyFile(fd, content, r.size) })
	}}
	return b.build(func() error { return s.scan(source) })
}
