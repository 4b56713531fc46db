package box

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/sys/datadir"
)

// Collected is what [Collect] removed.
type Collected struct {
	// Expired names the boxes that had outlived their --ttl with no keeper to remove them.
	Expired []string `json:"expired"`
	// Leftovers counts half-made and half-removed boxes, snapshots and rollbacks.
	Leftovers int `json:"leftovers"`
}

// Collect clears what crashes left. It touches nothing that is in use, and no stopped box's files.
func Collect() (Collected, error) {
	done := Collected{Expired: []string{}}
	boxes, err := all()
	for _, b := range boxes {
		removed, removeErr := b.removeIfExpired()
		if removed {
			done.Expired = append(done.Expired, b.Name)
		} else if lock, lockErr := lockDir(b.dir, unix.LOCK_EX|unix.LOCK_NB); lockErr == nil {
			count, tidyErr := b.tidy()
			done.Leftovers, removeErr = done.Leftovers+count, errors.Join(removeErr, tidyErr)
			lock.Close()
		}
		err = errors.Join(err, removeErr)
	}
	if datadir.Data() == "" {
		return done, err
	}
	var abandoned []string
	if lockErr := withBoxesLocked(func() error {
		abandoned = unfinishedIn(boxesDir())
		return nil
	}); !errors.Is(lockErr, fs.ErrNotExist) {
		err = errors.Join(err, lockErr)
	}
	for _, dir := range abandoned {
		if lock, lockErr := lockDir(dir, unix.LOCK_EX|unix.LOCK_NB); lockErr == nil {
			done.Leftovers, err = done.Leftovers+1, errors.Join(err, snapshot.Remove(dir))
			lock.Close()
		}
	}
	return done, err
}

func unfinishedIn(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), unfinished) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// tidy clears a locked box of what a killed caller or keeper left.
func (b *Box) tidy() (leftovers int, err error) {
	for _, path := range unfinishedIn(b.dir) {
		leftovers, err = leftovers+1, errors.Join(err, snapshot.Remove(path))
	}
	if r, readErr := b.readRecord(); readErr == nil && !b.hasKeeper() {
		_ = os.Remove(b.path(socketFile))
		err = errors.Join(err, cgroups.RemoveAbandoned(r.Cgroups))
	}
	return leftovers, err
}

func (b *Box) hasKeeper() bool {
	lock, err := os.Open(b.path(keeperLock))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer lock.Close()
	return unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}

// removeIfExpired does what the box's keeper would have done, had it not died.
func (b *Box) removeIfExpired() (removed bool, err error) {
	isDue := func() bool {
		r, err := b.readRecord()
		return err == nil && r.hasExpired() && !b.hasKeeper()
	}
	if !isDue() {
		return false, nil
	}
	err = b.locked(func() error {
		if removed = isDue(); removed {
			return b.remove()
		}
		return nil
	})
	if CodeOf(err) == NoSuchBox {
		return true, nil
	}
	return removed, err
}
