// Package privatedir keeps a single run's private space on the host's disk, for when a tmpfs cannot be used.
// A janitor removes the directory even if lockrun is killed. Start reading at [Create].
package privatedir

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// RemoveFlag is the option with which the janitor runs lockrun, to have it call [RemoveAbandoned].
	RemoveFlag = "--remove-private-dir"
	prefix     = "lockrun-private-"
)

// Dir is one sandbox's private directory.
type Dir struct {
	path    string
	janitor *nsexec.Janitor
}

// Create makes the directory beneath base.
func Create(base string) (*Dir, error) {
	d, err := create(base)
	if err != nil {
		return nil, fmt.Errorf("make the private directory (set TMPDIR to move it): %w", textfile.Plain(err))
	}
	return d, nil
}

func create(base string) (*Dir, error) {
	base, err := filepath.Abs(base)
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
		env := []string{"PATH=" + os.Getenv("PATH")} // removing files of subordinate ids needs newuidmap
		p.Call(unix.SYS_EXECVEAT, p.Lend(self), "", p.Strings([]string{"lockrun", RemoveFlag, d.path}), p.Strings(env), unix.AT_EMPTY_PATH)
	})
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(d.path, 0o700); err != nil {
		d.janitor.Dismiss()
		return nil, err
	}
	return d, nil
}

// Path returns the directory's real path.
func (d *Dir) Path() string { return d.path }

// Size returns the disk space that the named subdirectories take.
func (d *Dir) Size(names ...string) (total int64) {
	if d == nil {
		return 0
	}
	for _, name := range names {
		size, _ := asowner.DiskUsageWithoutLock(d.path + "/" + name) // after an error, what was counted so far
		total += size
	}
	return total
}

// Remove removes the directory. The sandbox's processes must be gone. It does nothing to a nil Dir.
func (d *Dir) Remove() error {
	if d == nil {
		return nil
	}
	defer d.janitor.Dismiss()
	return remove(d.path)
}

func remove(path string) error {
	if err := asowner.Remove(path); err != nil {
		return fmt.Errorf("the private directory: %w", err)
	}
	return nil
}

// RemoveAbandoned removes the directory of a lockrun that died. It retries, since the sandbox may still be writing.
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
