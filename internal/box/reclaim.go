package box

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/asowner"
)

// A verb that drops files only renames them. They are deleted once the box is unlocked: by the caller if that is
// quick, and otherwise by a process in the background. If that is killed, lockrun box gc finishes the work.

// ReclaimFlag, followed by the IDs of shared layers, is the command line that makes lockrun call [Reclaim].
const ReclaimFlag = "--reclaim-boxes"

const (
	// discardedPrefix starts the name of what is waiting to be deleted, beside the boxes or the shared layers.
	discardedPrefix = ".gone-"
	// A caller deletes a tree itself if it is smaller than quickRemoval, which is at most 128 files of one block,
	// and looks for a layer's other users itself if there are no more than fewBoxes.
	quickRemoval = 512 << 10
	fewBoxes     = 16
	// layersAtOnce bounds the descriptors that are open for locks.
	layersAtOnce = 256
)

// garbage is what a box has dropped.
type garbage struct {
	trees []string
	// layers have lost a user, and may have no other.
	layers []string
}

// discard takes a directory out of the box, or the box out of the list.
func (b *Box) discard(path string) error {
	gone := temporaryPath(boxesDir(), discardedPrefix)
	err := os.Rename(path, gone)
	if errors.Is(err, unix.ENOSPC) && path != b.dir.Path {
		return asowner.Remove(path)
	} else if err == nil {
		b.garbage.trees = append(b.garbage.trees, gone)
	}
	return err
}

// release notes that the box may no longer use some of these layers.
func (b *Box) release(layers []string) { b.garbage.layers = append(b.garbage.layers, layers...) }

// reclaim deletes what the box has dropped, or has that done in the background.
func (b *Box) reclaim() (err error) {
	trees, layers := b.garbage.trees, b.garbage.layers
	b.garbage = garbage{}
	if layers, _ = unusedBy([]*Box{b}, layers); len(layers) > 0 {
		if boxes, _ := all(); len(boxes) <= fewBoxes {
			unused, _ := discardUnusedLayers(layers) // gc reports what is in the way
			trees, layers = append(trees, unused...), nil
		}
	}
	isSlow := func(tree string) bool { return !fstree.IsSmallerThan(tree, quickRemoval) }
	if (len(layers) > 0 || slices.ContainsFunc(trees, isSlow)) && spawnReclaimer(layers) == nil {
		return nil
	}
	for _, tree := range trees {
		_, removeErr := removeIfUnlocked(tree, unix.LOCK_NB)
		err = errors.Join(err, removeErr)
	}
	return err
}

func spawnReclaimer(layers []string) error {
	// It must inherit none of the caller's pipes, or whoever reads them would wait for it.
	if err := unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return err
	}
	reclaimer := &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{"lockrun", ReclaimFlag}, layers...), SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := reclaimer.Start(); err != nil {
		return err
	}
	go func() { _ = reclaimer.Wait() }()
	return nil
}

// Reclaim deletes those of the layers that have no user, and all that is waiting to be deleted.
func Reclaim(layers []string) error {
	_, err := discardUnusedLayers(slices.DeleteFunc(layers, func(id string) bool { return !stack.IsID(id) }))
	_, removeErr := removeDiscarded(unix.LOCK_NB)
	return errors.Join(err, removeErr)
}

// removeDiscarded returns how many trees it has deleted. Without LOCK_NB it waits for those that others are deleting.
func removeDiscarded(wait int) (count int, err error) {
	for _, tree := range slices.Concat(withPrefix(boxesDir(), discardedPrefix), withPrefix(string(stack.DefaultPool()), discardedPrefix)) {
		removed, removeErr := removeIfUnlocked(tree, wait)
		if err = errors.Join(err, removeErr); removed {
			count++
		}
	}
	return count, err
}

func removeIfUnlocked(tree string, wait int) (removed bool, err error) {
	lock, err := fstree.LockDir(tree, unix.LOCK_EX|wait)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	} else if err == nil { // a tree that cannot be locked can still be removed
		defer lock.Close()
	}
	return true, asowner.Remove(tree)
}

// discardUnusedLayers renames those of the layers that no box or snapshot uses, and returns their new paths.
func discardUnusedLayers(layers []string) (discarded []string, err error) {
	// The first search takes no lock, so that a layer in use is never locked against a fork.
	layers, err = unused(layers)
	for some := range slices.Chunk(layers, layersAtOnce) {
		if err == nil {
			var paths []string
			paths, err = lockAndDiscard(some)
			discarded = append(discarded, paths...)
		}
	}
	return discarded, err
}

// lockAndDiscard searches again while the layers are locked, when none of them can gain a user.
func lockAndDiscard(layers []string) (discarded []string, err error) {
	pool, locked := stack.DefaultPool(), []string(nil)
	for _, id := range layers {
		if lock, err := fstree.LockDir(pool.Dir(id), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			defer lock.Close()
			locked = append(locked, id)
		}
	}
	locked, err = unused(locked)
	for i := 0; err == nil && i < len(locked); i++ {
		gone := temporaryPath(string(pool), discardedPrefix)
		if err = os.Rename(pool.Dir(locked[i]), gone); err == nil {
			discarded = append(discarded, gone)
		}
	}
	return discarded, err
}

func unused(layers []string) ([]string, error) {
	boxes, err := all()
	if err != nil {
		return nil, err
	}
	return unusedBy(boxes, layers)
}

// unusedBy returns those of the layers that none of the boxes uses. It returns none if it cannot tell.
func unusedBy(boxes []*Box, layers []string) ([]string, error) {
	layers = slices.Compact(slices.Sorted(slices.Values(layers)))
	for i := 0; i < len(boxes) && len(layers) > 0; i++ {
		used, err := boxes[i].usedLayers()
		if err != nil {
			return nil, err
		}
		slices.Sort(used)
		layers = slices.DeleteFunc(layers, func(id string) bool {
			_, isUsed := slices.BinarySearch(used, id)
			return isUsed
		})
	}
	return layers, nil
}

// usedLayers returns those of the box's files and of its snapshots. After an error it returns those that it could read.
func (b *Box) usedLayers() (layers []string, err error) {
	note := func(stacks stack.Set, readErr error) {
		if layers = append(layers, stacks.IDs()...); !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	note(store.ReadStacks(b.filesDir()))
	saved, readErr := os.ReadDir(b.dir.Entry(snapshotsDir))
	note(nil, readErr)
	for _, entry := range saved {
		note(snapshot.Stacks(filepath.Join(b.dir.Entry(snapshotsDir), entry.Name())))
	}
	return layers, err
}
