package stack

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// PoolName is the pool's, in the data directory.
	PoolName = "box-layers"
	treeName = "fs"
	// IDs are short, because the options of a mount are limited to one page.
	idLength = 12
)

// Pool is the directory that has a user's shared layers.
type Pool string

// DefaultPool returns the caller's, which may not exist yet.
func DefaultPool() Pool { return Pool(filepath.Join(datadir.Data(), PoolName)) }

// IsID reports whether a name in the pool is that of a layer.
func IsID(name string) bool {
	return len(name) == idLength && strings.Trim(name, "0123456789abcdef") == ""
}

// Dir returns the directory that has all of one layer.
func (p Pool) Dir(id string) string { return string(p) + "/" + id }

// Tree returns the top of a layer's files.
func (p Pool) Tree(id string) string { return p.Dir(id) + "/" + treeName }

// Trees returns those of a stack's layers, the top one first.
func (p Pool) Trees(s Stack) []string {
	paths := s.Paths()
	for i, path := range paths {
		paths[i] = string(p) + "/" + path
	}
	return paths
}

// Lease keeps layers from being removed. Whoever stores a stack has a lease on its layers until that is done,
// so a layer that nothing lists and that can be locked exclusively has no user.
type Lease struct {
	Pool  Pool
	ids   []string
	locks []*os.File
}

// Add leases a stack's layers from the bottom up. After an error it returns those that it got.
func (l *Lease) Add(s Stack) (leased Stack, err error) {
	for i, layer := range s {
		if err := l.lock(layer.ID); err != nil {
			return s[:i], fmt.Errorf("the shared layer %s: %w", l.Pool.Dir(layer.ID), textfile.Plain(err))
		}
	}
	return s, nil
}

// AddSet leases the layers of several stacks.
func (l *Lease) AddSet(set Set) error {
	for _, s := range set {
		if _, err := l.Add(s); err != nil {
			return err
		}
	}
	return nil
}

// Create makes an empty directory for a new layer, and leases that.
func (l *Lease) Create() (id string, err error) {
	for {
		id = fmt.Sprintf("%0*x", idLength, rand.Uint64N(1<<(4*idLength)))
		if err := os.Mkdir(l.Pool.Dir(id), 0o700); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return "", textfile.Plain(err)
		}
		if err := l.lock(id); !errors.Is(err, fs.ErrNotExist) { // gc can take it for abandoned until it is locked
			return id, textfile.Plain(err)
		}
	}
}

func (l *Lease) lock(id string) error {
	lock, err := fstree.LockDir(l.Pool.Dir(id), unix.LOCK_SH)
	if err == nil {
		l.ids, l.locks = append(l.ids, id), append(l.locks, lock)
	}
	return err
}

// Others returns the layers that the lease has had, and that still exist, apart from those in a set.
// Their last user may have gone meanwhile, and been unable to remove them.
func (l *Lease) Others(kept Set) []string {
	ids := kept.IDs()
	return slices.DeleteFunc(slices.Clone(l.ids), func(id string) bool {
		return slices.Contains(ids, id) || unix.Access(l.Pool.Dir(id), unix.F_OK) != nil
	})
}

// Release ends the lease.
func (l *Lease) Release() {
	for _, lock := range l.locks {
		_ = fstree.Flock(lock, unix.LOCK_UN) // a child that is being started may have the descriptor too
		lock.Close()
	}
	l.locks = nil
}
