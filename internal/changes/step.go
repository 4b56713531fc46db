package changes

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// appliedBits are the bits of a mode that reach the host: never setuid or setgid.
const appliedBits = 0o1777

// node is what a path leads to. The zero node is nothing.
type node struct {
	Mode   uint32        `json:"mode"`
	Size   int64         `json:"size,omitempty"`
	Mtime  int64         `json:"mtime,omitempty"`
	Ctime  int64         `json:"ctime,omitempty"`
	Inode  uint64        `json:"inode,omitempty"`
	Links  uint32        `json:"links,omitempty"`
	Target textfile.Name `json:"target,omitempty"`

	uid, gid     uint32
	major, minor uint32
	device       uint64
	isMount      bool
}

// identity tells hard links from copies.
type identity struct{ device, inode uint64 }

func (n node) identity() identity { return identity{n.device, n.Inode} }
func (n node) format() uint32     { return n.Mode & unix.S_IFMT }
func (n node) bits() uint32       { return n.Mode & appliedBits }
func (n node) exists() bool       { return n.Mode != 0 }
func (n node) isDir() bool        { return n.format() == unix.S_IFDIR }
func (n node) isFile() bool       { return n.format() == unix.S_IFREG }
func (n node) isSymlink() bool    { return n.format() == unix.S_IFLNK }
func (n node) isWhiteout() bool   { return n.format() == unix.S_IFCHR && n.major == 0 && n.minor == 0 }

// isSpecial is true of sockets and devices, which are never applied.
func (n node) isSpecial() bool { return n.exists() && n.typeName() == "special" }

func (n node) typeName() string {
	switch n.format() {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "directory"
	case unix.S_IFLNK:
		return "symlink"
	case unix.S_IFIFO:
		return "fifo"
	}
	return "special"
}

// isStill says whether nothing was done to a file since it was seen as earlier. Removing or adding
// one of several names moves the ctime of all, and an apply does that itself.
func (n node) isStill(earlier node) bool {
	return n.Mode == earlier.Mode && n.Inode == earlier.Inode && n.Size == earlier.Size && n.Mtime == earlier.Mtime &&
		(n.Ctime == earlier.Ctime || n.Links != earlier.Links && earlier.Links > 1)
}

// step takes one path from Old to New. Steps come in the order of a walk, a directory before its entries.
type step struct {
	Path textfile.Name `json:"path"`
	Old  node          `json:"old,omitzero"`
	New  node          `json:"new,omitzero"`
	// Layer is the lower that holds Old.
	Layer int `json:"layer,omitempty"`
	// Link is another name of the file New.
	Link textfile.Name `json:"link,omitempty"`
	// Content numbers the kept file that holds New's bytes.
	Content int `json:"content,omitempty"`
	// The ACLs are New's, unless that is a directory which the host has too.
	acls
	// Digest is that of Old's content, where a write may move no ctime.
	Digest []byte `json:"old_digest,omitempty"`
	// Conflict says that the host changed the path while the sandbox ran.
	Conflict bool `json:"conflict,omitempty"`
}

func (s step) path() string { return string(s.Path) }

// onlyLeadsOn is true of a directory that is a step for the sake of those beneath it.
func (s step) onlyLeadsOn() bool {
	return s.Old.isDir() && s.New.isDir() && s.Old.bits() == s.New.bits()
}

// Paths are relative to the top of a tree, which is "".

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

func isBeneath(path, dir string) bool {
	return dir == "" || len(path) > len(dir) && path[len(dir)] == '/' && path[:len(dir)] == dir
}

// abridge makes a path fit for a message.
func abridge(path string) string {
	const kept = 100
	if len(path) > 3*kept {
		path = path[:kept] + "..." + path[len(path)-kept:]
	}
	return Quote(path)
}

// at names the path that an error is about.
func at(path string, err error) error {
	if err == nil || path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", abridge(path), err)
}
