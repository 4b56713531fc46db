package image

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// The store's format is described in docs/formats.md.
const (
	storeName   = "images"
	format      = "1"
	formatFile  = "format"
	draftFile   = "draft"
	namesDir    = "names"
	recordsDir  = "records"
	layersDir   = "layers"
	blobsDir    = "blobs"
	holdsDir    = "holds"
	scratchDir  = "tmp"
	layerFiles  = "/fs"
	layerReport = "/report"
)

// ErrNotStored is the error for an image that the store lacks.
var ErrNotStored = errors.New("there is no such image in the store")

// store is the store's directory.
type store string

// record is a stored image. Its file never changes, and each user of the image holds a shared lock on it.
type record struct {
	ID       string          `json:"id"`
	Platform source.Platform `json:"platform"`
	Created  string          `json:"created"`
	Config   Config          `json:"config"`
	// Layers are the unpacked ones and Diffs the image's own, both from the bottom up.
	Layers []string `json:"layers"`
	Diffs  []diff   `json:"diffs"`
}

// diff is an uncompressed layer tar.
type diff struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

// nameRecord is the stored link from a name to an image.
type nameRecord struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Digest is that of the manifest or index that was pulled.
	Digest string `json:"digest,omitempty"`
}

// findStore only reads, so it works where the data directory is read-only.
func findStore() (store, error) {
	data := datadir.Data()
	if data == "" {
		return "", ErrNotStored
	}
	s := store(data + "/" + storeName)
	file, err := openToRead(s.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", ErrNotStored
	} else if err != nil {
		return "", fmt.Errorf("the image store (set LOCKRUN_HOME to move it): %w", err)
	}
	defer file.Close()
	var stat unix.Stat_t
	version, err := io.ReadAll(io.LimitReader(file, 32))
	switch found := strings.TrimSpace(string(version)); {
	case err != nil:
		return "", textfile.Plain(err)
	case unix.Fstat(int(file.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid():
		return "", fmt.Errorf("the image store %s belongs to another user (set LOCKRUN_HOME to use another)", s)
	case found != format:
		return "", fmt.Errorf("the image store %s has format %q, and this lockrun knows only format %s; upgrade lockrun", s, found, format)
	}
	return s, nil
}

func makeStore() (store, error) {
	dir, err := datadir.Make(storeName)
	if err != nil {
		return "", err
	}
	if s, err := findStore(); !errors.Is(err, ErrNotStored) {
		return s, err
	}
	s := store(dir)
	return s, s.locked(func() error {
		if exists(s.path(formatFile)) { // another lockrun came first, and may hold locks on that file
			return nil
		}
		for _, name := range []string{namesDir, recordsDir, layersDir, blobsDir, holdsDir, scratchDir} {
			if err := os.MkdirAll(s.path(name), 0o755); err != nil {
				return err
			}
		}
		return s.write(s.path(formatFile), []byte(format+"\n"))
	})
}

func (s store) path(names ...string) string { return string(s) + "/" + strings.Join(names, "/") }

func hexOf(digest string) string { return strings.TrimPrefix(digest, "sha256:") }

// keyOf returns a file name for any text. It is short, since a mount's options must hold 128 of them.
func keyOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:22])
}

// locked runs a short step while no other lockrun changes what the store holds.
func (s store) locked(step func() error) error {
	lock, err := openLocked(string(s), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	return textfile.Plain(step())
}

// openToRead avoids os.Open, which sets up the poller and so slows the start of a run.
func openToRead(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

func openLocked(path string, how int) (*os.File, error) {
	file, err := openToRead(path)
	if err != nil {
		return nil, err
	}
	if err := fstree.Flock(file, how); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// write replaces a file atomically. The caller holds the store's lock, so all writes can share one draft.
func (s store) write(path string, content []byte) error {
	return fstree.WriteFile(path, content, fstree.WriteOptions{Mode: 0o600, Durability: fstree.SyncAll, Draft: s.path(draftFile)})
}

func syncPath(path string) error {
	dir, err := openToRead(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (s store) writeJSON(path string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.write(path, content)
}

var errDamaged = errors.New("is damaged")

func decode(file *os.File, into any) error {
	content, err := io.ReadAll(file)
	if err != nil {
		return textfile.Plain(err)
	}
	if err := json.Unmarshal(content, into); err != nil {
		return fmt.Errorf("%s %w (lockrun image prune clears it): %w", file.Name(), errDamaged, err)
	}
	return nil
}

func readJSON(path string, into any) error {
	file, err := openToRead(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return decode(file, into)
}

// readAll returns the files of one of the store's directories by name, and the paths of the damaged ones.
func readAll[T any](s store, dir string) (values map[string]T, damaged []string, err error) {
	entries, err := os.ReadDir(s.path(dir))
	if err != nil {
		return nil, nil, textfile.Plain(err)
	}
	values = map[string]T{}
	for _, entry := range entries {
		var value T
		switch err := readJSON(s.path(dir, entry.Name()), &value); {
		case err == nil:
			values[entry.Name()] = value
		case errors.Is(err, errDamaged):
			damaged = append(damaged, s.path(dir, entry.Name()))
		case !errors.Is(err, fs.ErrNotExist):
			return nil, nil, err
		}
	}
	return values, damaged, nil
}

func exists(path string) bool {
	var stat unix.Stat_t
	return !errors.Is(unix.Lstat(path, &stat), unix.ENOENT)
}
