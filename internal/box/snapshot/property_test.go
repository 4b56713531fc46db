package snapshot

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/test/testbed"
)

// mutate makes one random change to a tree. Many are refused, as some of a real program's are.
func mutate(random *rand.Rand, top string) {
	paths, dirs := []string{top + "/missing"}, []string(nil)
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		if entry.IsDir() {
			dirs = append(dirs, path)
		}
		if path != top && entry.Type() != fs.ModeSymlink {
			paths = append(paths, path)
		}
		return nil
	})
	old := paths[random.IntN(len(paths))]
	fresh := dirs[random.IntN(len(dirs))] + "/" + []string{"a", "b", "c d", "\xff\n", ".e", "f", "g"}[random.IntN(7)]
	write := func(path string, flags int, offset int64, size int) {
		if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|flags, 0o644); err == nil {
			content := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{byte(random.Int()), byte(random.Int())}).Read(content)
			_, _ = unix.Pwrite(fd, content, offset)
			unix.Close(fd)
		}
	}
	switch random.IntN(18) {
	case 0, 1, 2:
		write(fresh, unix.O_CREAT|unix.O_TRUNC, 0, []int{0, 1, 100, 5000, 70000, packBelow + 1}[random.IntN(6)])
	case 3:
		write(fresh, unix.O_CREAT, random.Int64N(2*packBelow), 10)
	case 4, 5: // a change that the size and the mtime do not show
		var stat unix.Stat_t
		_ = unix.Lstat(old, &stat)
		write(old, 0, 0, 1)
		_ = unix.UtimesNano(old, []unix.Timespec{stat.Atim, stat.Mtim})
	case 6, 7:
		_ = unix.Mkdir(fresh, 0o755)
	case 8:
		_ = unix.Symlink([]string{"a", "..", "/nowhere"}[random.IntN(3)], fresh)
	case 9, 10:
		_ = unix.Link(old, fresh)
	case 11:
		_ = unix.Mknod(fresh, []uint32{unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR}[random.IntN(3)]|0o640, 0)
	case 12:
		_ = unix.Rename(old, fresh)
	case 13:
		_ = os.RemoveAll(old)
	case 14:
		_ = unix.Chmod(old, []uint32{0, 0o200, 0o444, 0o555, 0o6755, 0o1777}[random.IntN(6)])
	case 15:
		_ = unix.Chown(old, 1000+random.IntN(3), 2000+random.IntN(3))
	case 16:
		_ = unix.Setxattr(old, []string{"user.overlay.opaque", "user.other"}[random.IntN(2)], fmt.Append(nil, random.Int()), 0)
	case 17:
		_ = unix.Truncate(old, random.Int64N(packBelow/2))
	}
}

func TestEverySnapshotRestoresWhatWasSaved(t *testing.T) {
	seeds := 6
	if testing.Short() {
		seeds = 2
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, dir := rand.New(rand.NewPCG(seed, 6)), tempDir(t)
			tree, previous := dir+"/tree", ""
			var snapshots []string
			want := map[string]testbed.Tree{}
			for round := range 12 {
				for range 25 {
					mutate(random, tree)
				}
				saved := fmt.Sprint(dir, "/", round)
				want[saved] = testbed.ReadTree(t, tree, true)
				must(t, Save(tree, saved, previous))
				testbed.ReadTree(t, tree, true).MustEqual(t, "the source after Save", want[saved])
				snapshots, previous = append(snapshots, saved), saved
				switch chosen := random.IntN(len(snapshots)); random.IntN(4) {
				case 0:
					previous = snapshots[chosen]
					must(t, asowner.Remove(tree))
					must(t, Restore(previous, tree))
					testbed.ReadTree(t, tree, true).MustEqual(t, "after a rollback", want[previous])
				case 1:
					must(t, asowner.Remove(snapshots[chosen]))
					snapshots = append(snapshots[:chosen], snapshots[chosen+1:]...)
				}
			}
			must(t, Copy(tree, dir+"/copy"))
			testbed.ReadTree(t, dir+"/copy", true).MustEqual(t, "the copy", testbed.ReadTree(t, tree, true))
			for _, saved := range snapshots {
				must(t, Restore(saved, saved+".restored"))
				testbed.ReadTree(t, saved+".restored", true).MustEqual(t, saved, want[saved])
			}
		})
	}
}
