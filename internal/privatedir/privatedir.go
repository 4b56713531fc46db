// Package privatedir is the private space of a sandbox without mounts: a directory under the caller's
// TMPDIR that is removed however lockrun ends.
package privatedir

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/textfile"
)

const (
	// RemoveFlag, with a directory, is the command line on which lockrun calls [RemoveAbandoned].
	RemoveFlag = "--remove-private-dir"
	prefix     = "lockrun-private-"
	// entrySize is charged for each name, so that empty files count too.
	entrySize = 512
)

// Dir is one sandbox's private directory.
type Dir struct {
	path    string
	janitor *nsexec.Janitor
}

// Create makes the directory, with a HOME, a TMPDIR and a place for shared memory in it.
func Create() (*Dir, error) {
	d, err := create()
	if err != nil {
		return nil, fmt.Errorf("make the private directory (set TMPDIR to move it): %w", textfile.Plain(err))
	}
	return d, nil
}

func create() (*Dir, error) {
	base, err := filepath.Abs(os.TempDir())
	if err == nil {
		base, err = filepath.EvalSymlinks(base)
	}
	if err != nil {
		return nil, err
	}
	self, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(self)
	d := &Dir{path: filepath.Join(base, fmt.Sprintf("%s%012x", prefix, rand.Uint64()>>16))}
	d.janitor, err = nsexec.StartJanitor(func(p *nsexec.Plan) {
		p.Call(unix.SYS_EXECVEAT, p.Lend(self), "", p.Strings([]string{"lockrun", RemoveFlag, d.path}), p.Strings(nil), unix.AT_EMPTY_PATH)
	})
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(d.path, 0o700); err != nil {
		d.janitor.Dismiss()
		return nil, err
	}
	for _, dir := range []string{d.Home(), d.Temp(), d.SharedMemory()} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, errors.Join(err, d.Remove())
		}
	}
	return d, nil
}

// Home returns the sandbox's HOME.
func (d *Dir) Home() string { return d.path + "/home" }

// Temp returns the sandbox's TMPDIR.
func (d *Dir) Temp() string { return d.path + "/tmp" }

// SharedMemory returns the directory that stands in for /dev/shm.
func (d *Dir) SharedMemory() string { return d.path + "/shm" }

// Link makes a link to target at a path relative to HOME, unless an earlier link leads there.
func (d *Dir) Link(target, relative string) error {
	path := filepath.Join(d.Home(), relative)
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	home, err := os.OpenRoot(d.Home()) // it follows no earlier link out to the host's files
	if err != nil {
		return err
	}
	defer home.Close()
	relative = strings.TrimPrefix(relative, "/")
	if err := home.MkdirAll(filepath.Dir(relative), 0o700); err != nil {
		return err
	}
	return home.Symlink(target, relative)
}

// Size returns the space that the files take. A directory that cannot be listed could hide any amount,
// so it is made listable.
func (d *Dir) Size() (total int64) {
	if d == nil {
		return 0
	}
	walk(d.path, 0o500, func(info fs.FileInfo) { total += max(info.Sys().(*syscall.Stat_t).Blocks*512, entrySize) })
	return total
}

// walk visits each file beneath path, and gives each directory's owner at least these rights on the way.
func walk(path string, rights fs.FileMode, visit func(fs.FileInfo)) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // the sandbox has just removed it
		}
		if info, err := entry.Info(); err == nil {
			if info.IsDir() && info.Mode()&rights != rights {
				_ = root.Chmod(name, info.Mode().Perm()|rights)
			}
			visit(info)
		}
		return nil
	})
}

// Remove removes the directory, once the sandbox's processes are gone. It does nothing to a nil one.
func (d *Dir) Remove() error {
	if d == nil {
		return nil
	}
	defer d.janitor.Dismiss()
	return remove(d.path)
}

func remove(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	walk(path, 0o700, func(fs.FileInfo) {}) // tools such as Go leave read-only directories
	if err := os.RemoveAll(path); err != nil {
		return fmt.Errorf("remove the private directory: %w", err)
	}
	return nil
}

// RemoveAbandoned removes the directory of a lockrun that died, whose sandbox may still be dying.
func RemoveAbandoned(path string) (err error) {
	if !strings.HasPrefix(filepath.Base(path), prefix) {
		return fmt.Errorf("%s is not a private directory of lockrun's", path)
	}
	for wait := 10 * time.Millisecond; wait < time.Minute; wait *= 2 {
		if err = remove(path); err == nil {
			break
		}
		time.Sleep(wait)
	}
	return err
}
