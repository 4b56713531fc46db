package testbed

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Tree describes each entry beneath a directory, by its relative path.
type Tree map[string]string

// ReadTree records each entry's type, mode, modification time and content. For a further hard link
// it records the file's first name. With owners, it adds the ids, the extended attributes and dir itself.
func ReadTree(t testing.TB, dir string, owners bool) Tree {
	t.Helper()
	tree, firstNames := Tree{}, map[uint64]string{}
	var read func(name string)
	read = func(name string) {
		path := dir + "/" + name
		var stat unix.Stat_t
		Must(t, unix.Lstat(path, &stat))
		text := fmt.Sprintf("%o %v", stat.Mode, stat.Mtim)
		kind := stat.Mode & unix.S_IFMT
		if os.Geteuid() != 0 && stat.Mode&0o500 != 0o500 && (kind == unix.S_IFDIR || kind == unix.S_IFREG) {
			Must(t, unix.Chmod(path, 0o500))
			defer func() { Must(t, unix.Chmod(path, stat.Mode&0o7777)) }()
		}
		if owners {
			text += fmt.Sprintf(" %d:%d %q", stat.Uid, stat.Gid, readXattrs(t, path))
		}
		switch first, seen := firstNames[stat.Ino]; {
		case seen:
			text += " also " + first
		case kind == unix.S_IFREG:
			text += fmt.Sprintf(" %d bytes %.8x", stat.Size, sha256.Sum256([]byte(ReadFile(t, path))))
		case kind == unix.S_IFLNK:
			target, err := os.Readlink(path)
			Must(t, err)
			text += " -> " + target
		case kind == unix.S_IFDIR:
			entries, err := os.ReadDir(path)
			Must(t, err)
			for _, entry := range entries {
				read(strings.TrimPrefix(name+"/"+entry.Name(), "./"))
			}
		default:
			text += fmt.Sprint(" device ", stat.Rdev)
		}
		if _, seen := firstNames[stat.Ino]; !seen {
			firstNames[stat.Ino] = name
		}
		if owners || name != "." {
			tree[name] = text
		}
	}
	read(".")
	return tree
}

func readXattrs(t testing.TB, path string) (pairs []string) {
	t.Helper()
	buffer := make([]byte, 4096)
	size, _ := unix.Llistxattr(path, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if name != "" {
			size, err := unix.Lgetxattr(path, name, buffer)
			Must(t, err)
			pairs = append(pairs, name+"="+string(buffer[:size]))
		}
	}
	slices.Sort(pairs)
	return pairs
}

// MustEqual ends the test at the first entry that differs from the one wanted.
func (tree Tree) MustEqual(t testing.TB, what string, want Tree) {
	t.Helper()
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(tree))) {
		if tree[name] != want[name] {
			t.Fatalf("%s: %q is\n%q, want\n%q", what, name, tree[name], want[name])
		}
	}
}
