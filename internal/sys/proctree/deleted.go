package proctree

import (
	"os"

	"golang.org/x/sys/unix"
)

// DeletedFiles returns the disk space of deleted files that the descendants still have open. Files on tmpfs are
// left out, and so are those for whose former path counts returns false.
func (t Tree) DeletedFiles(counts func(path string) bool) (size int64) {
	seen := map[[2]uint64]bool{}
	for _, pid := range t.Pids {
		dir := Path(pid, "fd/")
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
