package box

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	snapshotsDir = "snapshots"
	// baseLink leads to the snapshot that the files were last saved as or restored from.
	baseLink = "base"
)

func (b *Box) snapshotDir(tag string) string { return b.dir.Entry(snapshotsDir) + "/" + tag }

// Snapshots returns the tags of the box's snapshots, oldest first.
func (b *Box) Snapshots() []string {
	entries, _ := os.ReadDir(b.dir.Entry(snapshotsDir))
	tags, saved := []string{}, map[string]time.Time{}
	for _, entry := range entries {
		if info, err := os.Stat(b.snapshotDir(entry.Name()) + "/index"); err == nil {
			tags, saved[entry.Name()] = append(tags, entry.Name()), info.ModTime()
		}
	}
	slices.SortStableFunc(tags, func(x, y string) int { return saved[x].Compare(saved[y]) })
	return tags
}

func (b *Box) checkSnapshot(tag string) error {
	if !slices.Contains(b.Snapshots(), tag) {
		return protocol.Errorf(protocol.NoSuchSnapshot, "box %s has no snapshot %q", b.Name, tag)
	}
	return nil
}

// setBase ignores a failure, since the link only makes the next snapshot faster and smaller.
func (b *Box) setBase(tag string) {
	_ = os.Remove(b.dir.Entry(baseLink))
	_ = os.Symlink(snapshotsDir+"/"+tag, b.dir.Entry(baseLink))
}

// base returns the directory of the snapshot that the next one is to share its unchanged files with, or "".
func (b *Box) base() string {
	if target, err := os.Readlink(b.dir.Entry(baseLink)); err == nil && unix.Access(b.dir.Entry(target), unix.F_OK) == nil {
		return b.dir.Entry(target)
	}
	if tags := b.Snapshots(); len(tags) > 0 {
		return b.snapshotDir(tags[len(tags)-1])
	}
	return ""
}

// sharesLayers reports whether the box's snapshots are made of shared layers. Without overlays they are copies.
func (b *Box) sharesLayers(r boxdir.Record) bool {
	if r.Isolation == policy.IsolationNamespaces && store.CanShareLayers(b.dir.Path) {
		return true
	}
	stacks, err := store.ReadStacks(b.filesDir())
	return len(stacks) > 0 || err != nil // a copy would lack what is in them
}

// saveFiles makes dir a snapshot of a box with this record. A running box is frozen meanwhile.
func (b *Box) saveFiles(dir string, r boxdir.Record, lease *stack.Lease) error {
	if !b.sharesLayers(r) {
		return b.whileFrozen(func() error { return snapshot.Save(b.filesDir(), dir, b.base()) })
	}
	if _, err := datadir.Make(stack.PoolName); err != nil {
		return err
	}
	return b.whileFrozen(func() error { return snapshot.Share(b.filesDir(), dir, b.base(), lease) })
}

// leaseLayersOf reports whether a snapshot has any.
func leaseLayersOf(saved string, lease *stack.Lease) (hasLayers bool, err error) {
	stacks, err := snapshot.Stacks(saved)
	if err == nil {
		err = lease.AddSet(stacks)
	}
	return len(stacks) > 0, err
}

// releaseFiles notes that the box's files, or some of them, are about to go.
func (b *Box) releaseFiles() {
	stacks, _ := store.ReadStacks(b.filesDir()) // gc finds the layers of a damaged list
	b.release(stacks.IDs())
}

// releaseSnapshot notes that a snapshot is about to go.
func (b *Box) releaseSnapshot(tag string) {
	stacks, _ := snapshot.Stacks(b.snapshotDir(tag)) // gc finds the layers of a damaged one
	b.release(stacks.IDs())
}

// Snapshot saves the box's files under a tag, in place of any snapshot that has it. A running box is frozen meanwhile.
func (b *Box) Snapshot(tag string) error {
	if err := checkName("snapshot", tag); err != nil {
		return err
	}
	return b.locked(func() error {
		r, err := b.dir.ReadRecord()
		if err != nil {
			return err
		}
		if err := os.MkdirAll(b.dir.Entry(snapshotsDir), 0o700); err != nil {
			return textfile.Plain(err)
		}
		lease := stack.Lease{Pool: stack.DefaultPool()}
		defer lease.Release()
		b.releaseSnapshot(tag)
		if err = b.replace(b.snapshotDir(tag), func(dir string) error { return b.saveFiles(dir, r, &lease) }, nil); err == nil {
			b.setBase(tag)
		}
		kept, _ := snapshot.Stacks(b.snapshotDir(tag))
		b.release(lease.Others(kept))
		return err
	})
}

// DeleteSnapshot removes a snapshot.
func (b *Box) DeleteSnapshot(tag string) error {
	return b.locked(func() error {
		if err := b.checkSnapshot(tag); err != nil {
			return err
		}
		b.releaseSnapshot(tag)
		doomed := unfinishedPath(b.dir.Path) // on a full disk, discard does not work in one step
		if err := os.Rename(b.snapshotDir(tag), doomed); err != nil {
			return err
		}
		return b.discard(doomed)
	})
}

// Rollback returns the box's files to a snapshot, or to those of a new box if tag is "". It ends the box's processes.
func (b *Box) Rollback(tag string) error {
	return b.locked(func() error {
		if _, err := b.dir.ReadRecord(); err != nil {
			return err
		}
		lease := stack.Lease{Pool: stack.DefaultPool()}
		defer lease.Release()
		build, hasLayers := makeFiles, false
		if tag != "" {
			err := b.checkSnapshot(tag)
			if err == nil {
				hasLayers, err = leaseLayersOf(b.snapshotDir(tag), &lease)
			}
			if err != nil {
				return err
			}
			build = func(dir string) error { return snapshot.Restore(b.snapshotDir(tag), dir) }
		}
		b.releaseFiles()
		err := b.replace(b.filesDir(), build, func(exchange func() error) error {
			return b.whileStopped("rollback", func() error {
				if hasLayers {
					if err := b.dir.MarkLayered(); err != nil {
						return err
					}
				}
				_ = b.discard(b.dir.Entry(store.WorkDir)) // if there is one, the old overlays may not have let go of it yet
				return exchange()
			})
		})
		if err == nil && tag != "" {
			b.setBase(tag)
		}
		return err
	})
}
