// Package box is what callers do with a box: a sandbox that lasts between commands. A box is a directory and,
// while it runs, a keeper process that listens on a socket there.
//
// Start reading at [Create] and [Box.Exec]. The keeper starts commands and enforces the time limits. Whatever is large or
// slow, such as relaying output, copying files and taking snapshots, happens in the caller's process, and so in this package.
package box

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const maxName = 64

// Box is a box that existed when it was opened. It may be removed at any time, unless it is locked.
type Box struct {
	Name string
	dir  boxdir.Dir
	// garbage is deleted when the box is next unlocked.
	garbage garbage
}

func boxAt(name, path string) *Box { return &Box{Name: name, dir: boxdir.Dir{Name: name, Path: path}} }

// checkName checks the name of a box or a snapshot, which becomes that of a directory.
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
	b := boxAt(name, boxesDir()+"/"+name)
	var stat unix.Stat_t
	switch err := unix.Stat(b.dir.Path, &stat); {
	case datadir.Data() == "", errors.Is(err, fs.ErrNotExist):
		return nil, protocol.NoSuchBoxError(b.Name)
	case err != nil:
		return nil, fmt.Errorf("box %s: %s: %w", name, b.dir.Path, err)
	case int(stat.Uid) != os.Geteuid():
		return nil, fmt.Errorf("box %s belongs to another user", name)
	}
	return b, nil
}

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
			boxes = append(boxes, boxAt(entry.Name(), boxesDir()+"/"+entry.Name()))
		}
	}
	return boxes, nil
}

func (b *Box) filesDir() string { return b.dir.Entry(store.FilesDir) }
