package box

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/sys/asowner"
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

// replace calls build to make a directory, puts that at path in one step, and removes the old one.
// around is given that step to run, and may stop the box for it.
func (b *Box) replace(path string, build func(dir string) error, around func(exchange func() error) error) error {
	if _, err := b.removeLeftovers(); err != nil {
		return err
	}
	fresh := unfinishedPath(b.dir.Path)
	err := build(fresh)
	if err == nil {
		err = around(func() error {
			err := unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE)
			if errors.Is(err, fs.ErrNotExist) {
				err = unix.Rename(fresh, path)
			}
			if err != nil {
				return fmt.Errorf("replace %s: %w", path, err)
			}
			return syncDir(filepath.Dir(path))
		})
	}
	if _, statErr := os.Lstat(fresh); statErr != nil {
		return err
	}
	return errors.Join(err, asowner.Remove(fresh))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return textfile.Plain(err)
	}
	defer dir.Close()
	return dir.Sync()
}

// Snapshot saves the box's files under a tag, in place of any snapshot that has it. A running box is frozen meanwhile.
func (b *Box) Snapshot(tag string) error {
	if err := checkName("snapshot", tag); err != nil {
		return err
	}
	return b.locked(func() error {
		if _, err := b.dir.ReadRecord(); err != nil {
			return err
		}
		if err := os.MkdirAll(b.dir.Entry(snapshotsDir), 0o700); err != nil {
			return textfile.Plain(err)
		}
		err := b.replace(b.snapshotDir(tag), func(dir string) error {
			return b.whileFrozen(func() error { return snapshot.Save(b.filesDir(), dir, b.base()) })
		}, func(exchange func() error) error { return exchange() })
		if err == nil {
			b.setBase(tag)
		}
		return err
	})
}

// DeleteSnapshot removes a snapshot.
func (b *Box) DeleteSnapshot(tag string) error {
	return b.locked(func() error {
		if err := b.checkSnapshot(tag); err != nil {
			return err
		}
		doomed := unfinishedPath(b.dir.Path)
		if err := os.Rename(b.snapshotDir(tag), doomed); err != nil {
			return err
		}
		return asowner.Remove(doomed)
	})
}

// Rollback returns the box's files to a snapshot, or to those of a new box if tag is "". It ends the box's processes.
func (b *Box) Rollback(tag string) error {
	return b.locked(func() error {
		if _, err := b.dir.ReadRecord(); err != nil {
			return err
		}
		whileStopped := func(exchange func() error) error { return b.whileStopped("rollback", exchange) }
		if tag == "" {
			return b.replace(b.filesDir(), makeFiles, whileStopped)
		}
		if err := b.checkSnapshot(tag); err != nil {
			return err
		}
		err := b.replace(b.filesDir(), func(dir string) error { return snapshot.Restore(b.snapshotDir(tag), dir) }, whileStopped)
		if err == nil {
			b.setBase(tag)
		}
		return err
	})
}
