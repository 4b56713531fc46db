package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/quickjson"
)

// A container's state is a directory of files, which docs/formats.md describes.
// A file is written before what it describes exists, so that `delete` finds everything after a crash.
const (
	// configFile is the bundle's config as it was at create.
	configFile = "config.json"
	// recordFile is written before any cgroup is made.
	recordFile = "container.json"
	// processFile is written before the process can outlive lockrun.
	processFile = "process.json"
	// rulesetsFile has the Landlock rulesets that apply to every process.
	rulesetsFile = "landlock.json"
	// createdFile has the program that waits for `start`, which renames it to startedFile.
	createdFile = "created.json"
	startedFile = "started"
	// resourcesFile has the limits after an `update`.
	resourcesFile = "resources.json"
	startSocket   = "start.sock"
	notifyDir     = "notify"
)

// stateVersion is the version of that layout and of its files.
const stateVersion = 1

// Engines match the text of these errors, so it must stay the same as runc's.
var (
	ErrNotExist   = errors.New("container does not exist")
	ErrNotRunning = errors.New("container not running")
	errExists     = errors.New("container with given ID already exists")
)

// stateDir is one container's open directory.
type stateDir struct {
	path string
	fd   int
}

func checkID(id string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-."
	if id == "" {
		return errors.New("container id cannot be empty")
	}
	if strings.Trim(id, allowed) != "" || id == "." || id == ".." || len(id) > unix.NAME_MAX {
		return fmt.Errorf("invalid container ID format: %q may have only letters, digits, dots, dashes, underscores and plus signs", id)
	}
	return nil
}

// createStateDir creates and locks a container's directory. Of several concurrent callers, only one succeeds.
func createStateDir(root, id string) (*stateDir, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	path := filepath.Join(root, id)
	err := unix.Mkdir(path, 0o700)
	if errors.Is(err, unix.ENOENT) {
		if err = os.MkdirAll(root, 0o700); err == nil {
			err = unix.Mkdir(path, 0o700)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("%w: %s", errExists, id)
	} else if err != nil {
		return nil, fmt.Errorf("create the state directory %s: %w", path, err)
	}
	dir, err := openStateDir(root, id)
	if err == nil {
		err = dir.lock()
	}
	// A delete and another create may have come between the mkdir and the lock.
	if err == nil && dir.has(configFile) {
		dir.unlock()
		err = fmt.Errorf("%w: %s", errExists, id)
	}
	return dir, err
}

func openStateDir(root, id string) (*stateDir, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	path := filepath.Join(root, id)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("%w: %s", ErrNotExist, id)
	} else if err != nil {
		return nil, fmt.Errorf("open the state directory %s: %w", path, err)
	}
	return &stateDir{path, fd}, nil
}

// lock must be held to change the container, but not to read it. It fails if the container was deleted meanwhile.
func (d *stateDir) lock() error {
	for errors.Is(unix.Flock(d.fd, unix.LOCK_EX), unix.EINTR) {
		continue
	}
	var opened, current unix.Stat_t
	if unix.Fstat(d.fd, &opened) != nil || unix.Stat(d.path, &current) != nil || opened.Ino != current.Ino {
		d.unlock()
		return fmt.Errorf("%w: %s", ErrNotExist, filepath.Base(d.path))
	}
	return nil
}

func (d *stateDir) unlock() { _ = unix.Flock(d.fd, unix.LOCK_UN) }

// isLocked reports whether another process holds the lock.
func (d *stateDir) isLocked() bool {
	probe, err := unix.Openat(d.fd, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(probe)
	return unix.Flock(probe, unix.LOCK_SH|unix.LOCK_NB) != nil
}

func (d *stateDir) has(name string) bool { return unix.Faccessat(d.fd, name, unix.F_OK, 0) == nil }

// socketPath returns a path to a file in the directory that fits in a socket address.
func (d *stateDir) socketPath(name string) string {
	return procfd.Path(d.fd) + "/" + name
}

func (d *stateDir) write(name string, content []byte) error {
	if err := fstree.WriteFileAt(d.fd, name, content, fstree.WriteOptions{Mode: 0o600}); err != nil {
		return fmt.Errorf("write %s/%w", d.path, err)
	}
	return nil
}

func (d *stateDir) save(name string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return d.write(name, content)
}

// markStarted makes startedFile, whose content means nothing. After `run`, which has no createdFile,
// a hard link is cheaper than a new inode.
func (d *stateDir) markStarted() error {
	if unix.Renameat(d.fd, createdFile, d.fd, startedFile) == nil || unix.Linkat(d.fd, processFile, d.fd, startedFile, 0) == nil {
		return nil
	}
	if err := unix.Mknodat(d.fd, startedFile, unix.S_IFREG|0o600, 0); err != nil {
		return fmt.Errorf("write %s/%s: %w", d.path, startedFile, err)
	}
	return nil
}

func (d *stateDir) read(name string) ([]byte, error) {
	fd, err := unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: d.path + "/" + name, Err: err}
	}
	file := os.NewFile(uintptr(fd), d.path+"/"+name)
	defer file.Close()
	return io.ReadAll(file)
}

// load reads a file into value, and reports whether it was there.
func (d *stateDir) load(name string, value any) (bool, error) {
	content, err := d.read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		if err = quickjson.Unmarshal(content, value); err != nil {
			err = fmt.Errorf("%s/%s is damaged: %w", d.path, name, err)
		}
	}
	return err == nil, err
}

// remove deletes the record first, so that a half-removed container counts as gone.
func (d *stateDir) remove() error {
	for _, name := range []string{recordFile, processFile, configFile, startedFile} {
		_ = unix.Unlinkat(d.fd, name, 0)
	}
	return os.RemoveAll(d.path)
}
