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

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// baseLink leads to the snapshot that the files were last saved as or restored from.
const baseLink = "base"

func (b *Box) snapshotDir(tag string) string { return b.path(snapshotsDir) + "/" + tag }

// Snapshots returns the tags of the box's snapshots, oldest first.
func (b *Box) Snapshots() []string {
	entries, _ := os.ReadDir(b.path(snapshotsDir))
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
		return errorf(NoSuchSnapshot, "box %s has no snapshot %q", b.Name, tag)
	}
	return nil
}

// noteBase only saves the next snapshot time and space, so it may fail.
func (b *Box) noteBase(tag string) {
	_ = os.Remove(b.path(baseLink))
	_ = os.Symlink(snapshotsDir+"/"+tag, b.path(baseLink))
}

func (b *Box) base() string {
	if target, err := os.Readlink(b.path(baseLink)); err == nil && unix.Access(b.path(target), unix.F_OK) == nil {
		return b.path(target)
	}
	if tags := b.Snapshots(); len(tags) > 0 {
		return b.snapshotDir(tags[len(tags)-1])
	}
	return ""
}

// replace has build make a directory, and puts it at a path in one step. The old one, if any, is removed.
func (b *Box) replace(path string, build func(dir string) error, swap func(exchange func() error) error) error {
	if _, err := b.tidy(); err != nil {
		return err
	}
	fresh := temporaryIn(b.dir)
	err := build(fresh)
	if err == nil {
		err = swap(func() error {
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
	return errors.Join(err, snapshot.Remove(fresh))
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
		if _, err := b.readRecord(); err != nil {
			return err
		}
		if err := os.MkdirAll(b.path(snapshotsDir), 0o700); err != nil {
			return textfile.Plain(err)
		}
		err := b.replace(b.snapshotDir(tag), func(dir string) error {
			return b.whileStill(func() error { return snapshot.Save(b.path(sandbox.FilesDir), dir, b.base()) })
		}, func(exchange func() error) error { return exchange() })
		if err == nil {
			b.noteBase(tag)
		}
		return err
	})
}

// DeleteSnapshot removes one.
func (b *Box) DeleteSnapshot(tag string) error {
	return b.locked(func() error {
		if err := b.checkSnapshot(tag); err != nil {
			return err
		}
		doomed := temporaryIn(b.dir)
		if err := os.Rename(b.snapshotDir(tag), doomed); err != nil {
			return err
		}
		return snapshot.Remove(doomed)
	})
}

// Rollback returns the box's files to a snapshot, or with "" to what they were when it was made. It ends the box's processes.
func (b *Box) Rollback(tag string) error {
	return b.locked(func() error {
		if _, err := b.readRecord(); err != nil {
			return err
		}
		whileStopped := func(exchange func() error) error { return b.whileStopped("rollback", exchange) }
		if tag == "" {
			return b.replace(b.path(sandbox.FilesDir), makeFiles, whileStopped)
		}
		if err := b.checkSnapshot(tag); err != nil {
			return err
		}
		err := b.replace(b.path(sandbox.FilesDir), func(dir string) error { return snapshot.Restore(b.snapshotDir(tag), dir) }, whileStopped)
		if err == nil {
			b.noteBase(tag)
		}
		return err
	})
}
