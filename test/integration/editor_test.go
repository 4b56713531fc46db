package integration

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// editorFlag, with a seed and a count, makes the test binary edit its working directory and then describe it.
// So a box and a plain directory can get the same edits.
const editorFlag = "-edit-tree"

func editorMain(args []string) {
	seed, _ := strconv.ParseUint(args[0], 10, 64)
	count, _ := strconv.Atoi(args[1])
	editor{top: ".", links: true, owners: args[2] == "true", xattrs: args[3] == "true"}.edit(seed, count)
	fmt.Print(describeTree("."))
}

// editor makes random changes whose outcome depends on nothing but the seed and the tree.
type editor struct {
	top                   string
	links, owners, xattrs bool
}

func (e editor) edit(seed uint64, count int) {
	random := rand.New(rand.NewPCG(seed, 17))
	for range count {
		e.editOnce(random)
	}
	// What the clock has set becomes a time that the seed gives.
	stamp := unix.Timespec{Sec: int64(seed % 1e9)}
	for _, path := range listTree(e.top) {
		if info, err := os.Lstat(path); err == nil && time.Since(info.ModTime()) < 24*time.Hour {
			_ = unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
		}
	}
}

// editOnce ignores errors: a call that fails in only one of the trees shows in their descriptions.
func (e editor) editOnce(random *rand.Rand) {
	byType := map[fs.FileMode][]string{0: {e.top + "/missing"}}
	all := listTree(e.top)
	for _, path := range all {
		info, _ := os.Lstat(path)
		byType[info.Mode().Type()] = append(byType[info.Mode().Type()], path)
	}
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	file, dir, old := pick(byType[0]...), pick(byType[fs.ModeDir]...), pick(append(all[1:], e.top+"/missing")...)
	fresh := pick(byType[fs.ModeDir]...) + "/" + pick("a", "b", "c d", "\xff\n", "e.base")
	write := func(path string, flags int, size int) {
		content := []byte(strings.Repeat(string(rune('a'+random.IntN(26))), size))
		if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|flags, 0o644); err == nil {
			_, _ = unix.Write(fd, content)
			unix.Close(fd)
		}
	}
	switch random.IntN(20) {
	case 0, 1, 2, 3:
		write(fresh, unix.O_CREAT|unix.O_TRUNC, []int{0, 1, 100, 5000}[random.IntN(4)])
	case 4:
		write(file, unix.O_APPEND, 3)
	case 5: // a change that the size and the mtime do not show
		var stat unix.Stat_t
		_ = unix.Lstat(file, &stat)
		write(file, 0, 1)
		_ = unix.UtimesNano(file, []unix.Timespec{stat.Atim, stat.Mtim})
	case 6, 7, 8:
		_ = unix.Mkdir(fresh, 0o755)
	case 9:
		_ = unix.Symlink(pick("nowhere", "/nowhere"), fresh)
	case 10:
		var stat unix.Stat_t
		if e.links && unix.Lstat(file, &stat) == nil && int(stat.Uid) == os.Getuid() { // see docs/changes.md on another user's files
			_ = unix.Link(file, fresh)
		}
	case 11:
		_ = unix.Mkfifo(fresh, 0o640)
	case 12, 13:
		_ = unix.Rename(old, fresh)
	case 14:
		_ = os.RemoveAll(old)
	case 15:
		if dir != e.top {
			_, _ = os.RemoveAll(dir), unix.Mkdir(dir, 0o750)
		}
	case 16:
		_ = unix.Chmod(pick(file, dir), []uint32{0o700, 0o755, 0o770}[random.IntN(3)])
	case 17:
		if uid := 1000 + random.IntN(3); e.owners {
			_ = unix.Chown(file, uid, 50)
		}
	case 18, 19:
		if path, value := pick(file, dir), pick("x", "y", ""); e.xattrs && value != "" {
			_ = unix.Setxattr(path, "user.note", []byte(value), 0)
		} else if e.xattrs {
			_ = unix.Removexattr(path, "user.note")
		}
	}
}

// listTree returns top, and then all beneath it in order.
func listTree(top string) (paths []string) {
	_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, _ error) error {
		if top == "." && path != top {
			path = "./" + path
		}
		paths = append(paths, path)
		return nil
	})
	return paths
}

// describeTree has a line for each entry. The reader's own ids are given as 0.
func describeTree(top string) string {
	var text strings.Builder
	firstNames := map[uint64]string{}
	for _, path := range listTree(top) {
		var stat unix.Stat_t
		name, err := strings.TrimPrefix(path, top), unix.Lstat(path, &stat)
		if int(stat.Uid) == os.Getuid() {
			stat.Uid, stat.Gid = 0, 0
		}
		buffer := make([]byte, 256)
		size, _ := unix.Llistxattr(path, buffer)
		xattrs := string(buffer[:max(size, 0)])
		size, _ = unix.Lgetxattr(path, "user.note", buffer)
		fmt.Fprintf(&text, "%q %v %o %d:%d %v %q=%s", name, err, stat.Mode, stat.Uid, stat.Gid, stat.Mtim, xattrs, buffer[:max(size, 0)])
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			content, err := os.ReadFile(path)
			if _, seen := firstNames[stat.Ino]; !seen {
				firstNames[stat.Ino] = name
			}
			fmt.Fprintf(&text, " %v %.6x, %d names from %q", err, sha256.Sum256(content), stat.Nlink, firstNames[stat.Ino])
		case unix.S_IFLNK:
			target, _ := os.Readlink(path)
			text.WriteString(" -> " + target)
		}
		text.WriteString("\n")
	}
	return text.String()
}
