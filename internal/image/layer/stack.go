// Package layer unpacks layer tars as the lower directories of an overlay, and reads through such
// directories without mounting them.
package layer

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

var errOutside = errors.New("it points outside the root")

// Stack is the directories of unpacked layers, from the top one down.
type Stack []string

// node is a file as the overlay would show it.
type node struct {
	// path has no links in it. It starts with a slash, or is empty for the root.
	path string
	fstree.Entry
	// layers starts with the one that shows the file, and goes on with those merged into a directory.
	// It is empty if there is no such file.
	layers Stack
}

func (n node) onDisk() string { return n.layers[0] + n.path }

func (s Stack) root() node { return node{layers: s, Entry: fstree.Entry{Mode: unix.S_IFDIR}} }

// child looks a name up in a directory by overlayfs's rules.
func (n node) child(name string) (found node, err error) {
	found.path = n.path + "/" + name
	found.Entry, found.layers, err = fstree.LookupInLayers(n.layers, found.path)
	return found, err
}

// resolve follows a path and its links. trail has the nodes from the root down to where the path starts, and the
// result has those down to where it ends. For writing, the last few need not exist, and a ".." at the root is an error.
func resolve(trail []node, path string, forWriting bool) ([]node, error) {
	for links := 0; path != ""; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		here := trail[len(trail)-1]
		switch {
		case here.Exists() && !here.IsDir():
			return nil, unix.ENOTDIR
		case name == "" || name == ".":
			continue
		case name == ".." && len(trail) == 1 && forWriting:
			return nil, errOutside
		case name == "..":
			trail = trail[:max(1, len(trail)-1)]
			continue
		case len(here.path)+len(name) >= unix.PathMax && (links > 0 || !forWriting): // a link could make a short entry very deep
			return nil, unix.ENAMETOOLONG
		}
		next, err := here.child(name)
		if err != nil {
			return nil, err
		}
		if !next.Exists() && !forWriting {
			return nil, unix.ENOENT
		}
		if !next.IsSymlink() {
			trail = append(trail, next)
			continue
		}
		if links++; links > maxLinks {
			return nil, unix.ELOOP
		}
		target := string(next.Target)
		if strings.HasPrefix(target, "/") {
			trail = trail[:1]
		}
		path = target + "/" + path
	}
	return trail, nil
}

func (s Stack) find(path string) (node, error) {
	trail, err := resolve([]node{s.root()}, path, false)
	if err != nil {
		return node{}, err
	}
	return trail[len(trail)-1], nil
}

// Resolve returns the path with its links resolved.
func (s Stack) Resolve(path string) (string, error) {
	found, err := s.find(path)
	return cmp.Or(found.path, "/"), err
}

// ReadFile returns a regular file of at most limit bytes.
func (s Stack) ReadFile(path string, limit int64) ([]byte, error) {
	found, err := s.find(path)
	switch {
	case err != nil:
		return nil, err
	case !found.IsRegular():
		return nil, unix.EINVAL
	case found.Size > limit:
		return nil, unix.EFBIG
	}
	// os.Open would offer the file to the poller, on the path of every start.
	fd, err := unix.Open(found.onDisk(), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	content := make([]byte, found.Size)
	_, err = io.ReadFull(file, content)
	return content, err
}
