// Package box is sandboxes that last between commands. A box is a directory, and while it runs, a
// keeper: a lockrun process that holds its sandbox and serves callers on a socket in that directory.
//
// The keeper starts commands and keeps the time. Whatever is large or slow, such as copying files and
// taking snapshots, the caller's own process does. docs/boxes.md has the directory's format.
package box

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// The entries of a box's directory.
const (
	recordFile   = "box.json"
	policyFile   = "policy.toml"
	seccompFile  = "seccomp.json"
	socketFile   = "socket"
	keeperLock   = "keeper.lock"
	keeperLog    = "keeper.log"
	jobsDir      = "jobs"
	snapshotsDir = "snapshots"
	// unfinished starts the name of whatever is half made or half removed, there and beside the boxes.
	unfinished = ".tmp-"
)

const maxName = 64

// Box is a box's directory, which may go at any time unless it is locked.
type Box struct {
	Name, dir string
}

// Error is a failure that a program may want to tell from others.
type Error struct{ Code, Text string }

func (e *Error) Error() string { return e.Text }

// The values of [Error.Code].
const (
	NoSuchBox      = "no-such-box"
	BoxExists      = "box-exists"
	TooManyBoxes   = "too-many-boxes"
	IsStopped      = "stopped"
	IsPaused       = "paused"
	IsBusy         = "busy"
	NoSuchJob      = "no-such-job"
	NoSuchSnapshot = "no-such-snapshot"
	NoSuchFile     = "no-such-file"
	Conflict       = "conflict"
	Failed         = "failed"
)

func errorf(code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// CodeOf returns an error's code.
func CodeOf(err error) string {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return Failed
}

// checkName is for the names of boxes and snapshots, which become those of directories.
func checkName(kind, name string) error {
	valid := name != "" && len(name) <= maxName && !strings.ContainsAny(name[:1], "_.-") && !strings.ContainsFunc(name, func(r rune) bool {
		return (r|0x20 < 'a' || r|0x20 > 'z') && (r < '0' || r > '9') && !strings.ContainsRune("_.-", r)
	})
	if !valid {
		return fmt.Errorf("%.100q cannot name a %s: use up to %d ASCII letters, digits and _ . -, starting with a letter or digit", name, kind, maxName)
	}
	return nil
}

func boxesDir() string { return filepath.Join(datadir.Data(), "boxes") }

// Open returns the caller's box of this name.
func Open(name string) (*Box, error) {
	if err := checkName("box", name); err != nil {
		return nil, err
	}
	b := &Box{Name: name, dir: boxesDir() + "/" + name}
	var stat unix.Stat_t
	switch err := unix.Stat(b.dir, &stat); {
	case datadir.Data() == "", errors.Is(err, fs.ErrNotExist):
		return nil, b.isGone()
	case err != nil:
		return nil, fmt.Errorf("box %s: %s: %w", name, b.dir, err)
	case int(stat.Uid) != os.Geteuid():
		return nil, fmt.Errorf("box %s belongs to another user", name)
	}
	return b, nil
}

func (b *Box) isGone() error { return errorf(NoSuchBox, "there is no box named %s", b.Name) }

func (b *Box) path(entry string) string { return b.dir + "/" + entry }

// all returns the caller's boxes, by name.
func all() (boxes []*Box, err error) {
	if datadir.Data() == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(boxesDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, textfile.Plain(err)
	}
	for _, entry := range entries {
		if entry.IsDir() && checkName("box", entry.Name()) == nil {
			boxes = append(boxes, &Box{Name: entry.Name(), dir: boxesDir() + "/" + entry.Name()})
		}
	}
	return boxes, nil
}

// lockDir locks a directory that still has this path once the lock is held.
func lockDir(path string, how int) (*os.File, error) {
	for {
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Flock(int(dir.Fd()), how)
		}
		if err != nil {
			dir.Close()
			return nil, err
		}
		locked, _ := dir.Stat()
		if current, err := os.Stat(path); err == nil && os.SameFile(locked, current) {
			return dir, nil
		}
		dir.Close()
	}
}

// locked does work while no other caller starts, stops, copies or removes the box. The keeper never takes this lock.
func (b *Box) locked(work func() error) error {
	lock, err := lockDir(b.dir, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return b.isGone()
	} else if err != nil {
		return fmt.Errorf("box %s: %w", b.Name, textfile.Plain(err))
	}
	defer lock.Close()
	return work()
}
