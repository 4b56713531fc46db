package privatedir

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// entrySize is charged for each name, so that empty files count too.
	entrySize = 512
	// A tree deeper than maxDepth is not walked, and so counts as more than any cap.
	maxDepth  = 512
	boundless = 1 << 61
)

func openDir(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// walk returns the size of the tree at an O_PATH descriptor, and gives each directory's owner at
// least these rights on the way, for good if they include writing. It follows no link, and passes
// over what vanishes meanwhile.
func walk(dir int, rights uint32, depth int) (size int64) {
	if depth > maxDepth {
		return boundless
	}
	path := "/proc/self/fd/" + strconv.Itoa(dir)
	var stat unix.Stat_t
	if unix.Fstat(dir, &stat) == nil && stat.Mode&rights != rights {
		mode := stat.Mode & 0o1777
		_ = unix.Chmod(path, mode|rights)
		defer func() { // the modes in a --cow copy are applied to the host
			if rights&unix.S_IWUSR == 0 && unix.Fstat(dir, &stat) == nil && stat.Mode&0o1777 == mode|rights {
				_ = unix.Chmod(path, mode)
			}
		}()
	}
	listing, err := os.Open(path)
	if err != nil {
		return 0
	}
	names, _ := listing.Readdirnames(-1)
	listing.Close()
	for _, name := range names {
		if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		size += max(stat.Blocks*512, entrySize)
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			continue
		}
		if child, err := openDir(dir, name); err == nil {
			size = min(size+walk(child, rights, depth+1), boundless)
			unix.Close(child)
		}
	}
	return size
}
