package box

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/datadir"
)

// unfinishedPrefix starts the name of whatever is half made or half removed, in a box or beside the boxes.
const unfinishedPrefix = ".tmp-"

// Collected is what [Collect] removed.
type Collected struct {
	// Expired names the boxes that had outlived their --ttl with no keeper to remove them.
	Expired []string `json:"expired"`
	// Leftovers counts half-made and half-removed boxes, snapshots, rollbacks and shared layers.
	Leftovers int `json:"leftovers"`
}

// Collect removes what crashes left behind, and waits for what is being deleted in the background.
// It touches nothing that is in use, and no stopped box's files.
func Collect() (Collected, error) {
	done := Collected{Expired: []string{}}
	boxes, err := all()
	for _, b := range boxes {
		removed, removeErr := b.removeIfExpired()
		if removed {
			done.Expired = append(done.Expired, b.Name)
		} else if lock, lockErr := fstree.LockDir(b.dir.Path, unix.LOCK_EX|unix.LOCK_NB); lockErr == nil {
			count, cleanErr := b.removeLeftovers()
			done.Leftovers, removeErr = done.Leftovers+count, errors.Join(removeErr, cleanErr)
			lock.Close()
		}
		err = errors.Join(err, removeErr)
	}
	if datadir.Data() == "" {
		return done, err
	}
	var abandoned []string
	if lockErr := withBoxesLocked(func() error {
		abandoned = withPrefix(boxesDir(), unfinishedPrefix)
		return nil
	}); !errors.Is(lockErr, fs.ErrNotExist) {
		err = errors.Join(err, lockErr)
	}
	for _, dir := range abandoned {
		removed, removeErr := removeIfUnlocked(dir, unix.LOCK_NB)
		if err = errors.Join(err, removeErr); removed {
			done.Leftovers++
		}
	}
	var layers []string
	entries, _ := os.ReadDir(string(stack.DefaultPool()))
	for _, entry := range entries {
		if stack.IsID(entry.Name()) {
			layers = append(layers, entry.Name())
		}
	}
	_, layersErr := discardUnusedLayers(layers)
	count, removeErr := removeDiscarded(0)
	done.Leftovers += count
	return done, errors.Join(err, layersErr, removeErr)
}

// unfinishedPath returns a new name in dir for something that is being made or removed.
func unfinishedPath(dir string) string { return temporaryPath(dir, unfinishedPrefix) }

func temporaryPath(dir, prefix string) string {
	return fmt.Sprintf("%s/%s%012x", dir, prefix, rand.Uint64()>>16)
}

// withPrefix returns the paths of a directory's entries whose names start so.
func withPrefix(dir, prefix string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// removeLeftovers removes what a killed caller or keeper left in a locked box.
func (b *Box) removeLeftovers() (leftovers int, err error) {
	for _, path := range withPrefix(b.dir.Path, unfinishedPrefix) {
		leftovers, err = leftovers+1, errors.Join(err, asowner.Remove(path))
	}
	if r, readErr := b.dir.ReadRecord(); readErr == nil && !b.hasKeeper() {
		_ = os.Remove(b.dir.Entry(boxdir.Socket))
		err = errors.Join(err, cgroups.RemoveAbandoned(r.Cgroups))
	}
	return leftovers, err
}

func (b *Box) hasKeeper() bool {
	lock, err := os.Open(b.dir.Entry(boxdir.KeeperLock))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer lock.Close()
	return unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}

// removeIfExpired does what the box's keeper would have done, had it not died.
func (b *Box) removeIfExpired() (removed bool, err error) {
	isDue := func() bool {
		r, err := b.dir.ReadRecord()
		return err == nil && r.HasExpired() && !b.hasKeeper()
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
	if protocol.CodeOf(err) == protocol.NoSuchBox {
		return true, nil
	}
	return removed, err
}
