package image

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/image/layer"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	defaultLimit = 32 << 30
	pinsFile     = "pins"
)

// scratch is one command's directory in the store. The command keeps it locked, so an unlocked one was abandoned.
type scratch struct {
	store store
	dir   string
	lock  *os.File
	// limit is the most that a layer may hold.
	limit int64
}

func newScratch() (*scratch, error) {
	w := &scratch{limit: defaultLimit}
	var err error
	if text := os.Getenv(layer.LimitVariable); text != "" {
		if w.limit, err = policy.ParseSize(text); err != nil {
			return nil, fmt.Errorf("%s: %w", layer.LimitVariable, err)
		}
	}
	if w.store, err = makeStore(); err != nil {
		return nil, err
	}
	_ = w.store.cleanScratch()
	err = w.store.locked(func() (err error) {
		if w.dir, err = os.MkdirTemp(w.store.path(scratchDir), ""); err == nil {
			w.lock, err = openLocked(w.dir, unix.LOCK_EX)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("write to the image store (set LOCKRUN_HOME to move it): %w", err)
	}
	return w, nil
}

func (w *scratch) close() {
	_ = asowner.Remove(w.dir) // cleanScratch tries again later, and prune reports the error
	w.lock.Close()
}

// pin keeps these blobs and layers from being collected, whether or not the store has them yet.
func (w *scratch) pin(names ...string) error {
	return w.store.locked(func() error {
		file, err := os.OpenFile(w.dir+"/"+pinsFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = file.WriteString(strings.Join(names, "\n") + "\n")
		return err
	})
}

// spool copies a stream to a new file, and returns its path.
func (w *scratch) spool(stream io.Reader) (string, error) {
	file, err := os.CreateTemp(w.dir, "blob-")
	if err != nil {
		return "", textfile.Plain(err)
	}
	defer file.Close()
	if _, err = io.CopyBuffer(struct{ io.Writer }{file}, &layer.Counter{From: stream, Limit: w.limit}, make([]byte, 256<<10)); err == nil {
		err = file.Close()
	}
	return file.Name(), err
}

// cleanScratch removes what killed commands left, and the layers that have been discarded.
func (s store) cleanScratch() error {
	var abandoned []*os.File
	err := s.locked(func() error {
		entries, err := os.ReadDir(s.path(scratchDir))
		for _, entry := range entries {
			if lock, err := openLocked(s.path(scratchDir, entry.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
				abandoned = append(abandoned, lock)
				os.Remove(lock.Name() + "/" + pinsFile)
			}
		}
		os.Remove(s.path(draftFile))
		return err
	})
	for _, lock := range abandoned {
		if failure := asowner.Remove(lock.Name()); err == nil {
			err = failure
		}
		lock.Close()
	}
	return err
}
