package proctree

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// DeletedFiles returns the space taken by files that the descendants hold open and that have no name,
// but for those in memory. counts is given the path that each one had.
func (t Tree) DeletedFiles(counts func(path string) bool) (size int64) {
	seen := map[[2]uint64]bool{}
	for _, pid := range t.Pids {
		dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			link := dir + entry.Name()
			var stat unix.Stat_t
			if unix.Stat(link, &stat) != nil || stat.Nlink > 0 || stat.Mode&unix.S_IFMT != unix.S_IFREG || seen[[2]uint64{stat.Dev, stat.Ino}] {
				continue
			}
			seen[[2]uint64{stat.Dev, stat.Ino}] = true
			var filesystem unix.Statfs_t
			if path, _ := os.Readlink(link); unix.Statfs(link, &filesystem) == nil && filesystem.Type != unix.TMPFS_MAGIC && counts(path) {
				size += stat.Blocks * 512
			}
		}
	}
	return size
}
