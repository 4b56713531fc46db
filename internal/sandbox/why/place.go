package why

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// place is where a path leads, inside the sandbox.
type place struct {
	// path has no links, as far as it exists.
	path string
	// missing is the shortest part of path that does not exist, or "".
	missing string
	// mode is set if it exists.
	mode uint32
}

func (p place) exists() bool { return p.missing == "" }

func (p place) hasParent() bool { return p.missing == "" || p.missing == p.path }

func (p place) is(fileType uint32) bool { return p.mode&unix.S_IFMT == fileType }

func (p place) isDevice() bool { return p.is(unix.S_IFCHR) || p.is(unix.S_IFBLK) }

// root is a descriptor of a process's root directory.
type root int

func (r root) open(path string, resolve uint64) (int, error) {
	return unix.Openat2(int(r), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | resolve})
}

// locate resolves an absolute path as the process would. It fails for a path that can lead to no refusal: a
// malformed one, or one through /proc, whose links mean something else to lockrun.
func (r root) locate(path string, followLast bool) (_ place, ok bool) {
	var stat unix.Stat_t
	if fd, err := r.open(path, unix.RESOLVE_NO_SYMLINKS); err == nil { // the common case, in one step
		defer unix.Close(fd)
		path = filepath.Clean(path)
		ok = unix.Fstat(fd, &stat) == nil && !hostpath.Within(path, "/proc")
		return place{path: path, mode: stat.Mode}, ok
	}
	const maxLinks = 40
	real := "/"
	for rest, links := path, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(real, name)
		switch err := unix.Fstatat(int(r), "."+next, &stat, unix.AT_SYMLINK_NOFOLLOW); {
		case next == "/proc" || links > maxLinks:
			return place{}, false
		case err != nil:
			return place{path: filepath.Join(next, rest), missing: next}, err == unix.ENOENT || err == unix.EACCES
		case stat.Mode&unix.S_IFMT != unix.S_IFLNK || rest == "" && !followLast:
			real = next
		default:
			var buffer [unix.PathMax]byte
			size, err := unix.Readlinkat(int(r), "."+next, buffer[:])
			if err != nil {
				return place{}, false
			}
			if rest, links = string(buffer[:size])+"/"+rest, links+1; buffer[0] == '/' {
				real = "/"
			}
		}
	}
	return place{path: real, mode: stat.Mode}, true
}

// interpreterOf returns the absolute path in a script's #! line, or "".
func (r root) interpreterOf(script string) string {
	fd, err := r.open(script, unix.RESOLVE_NO_MAGICLINKS)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	return interpreterOf(procfd.Path(fd))
}

func interpreterOf(script string) string {
	if !hostpath.IsRegularFile(script) {
		return ""
	}
	fd, err := unix.Open(script, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var head [256]byte // the kernel reads no more
	_, _ = unix.Read(fd, head[:])
	line, _, _ := strings.Cut(unix.ByteSliceToString(head[:]), "\n")
	rest, isScript := strings.CutPrefix(line, "#!")
	if words := strings.Fields(rest); isScript && len(words) > 0 && filepath.IsAbs(words[0]) {
		return words[0]
	}
	return ""
}
