// Package hostpath compares, resolves and reads the host's paths, with few system calls and allocations,
// because every start of a sandbox pays for them. Start reading at [Resolver].
//
// A real path is one that is clean, absolute and has no symbolic link in it, as realpath(3) returns.
package hostpath

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Within reports whether inner is outer or lies beneath it. Both are clean and absolute.
func Within(inner, outer string) bool {
	rest, ok := strings.CutPrefix(inner, outer)
	return ok && (rest == "" || rest[0] == '/' || outer == "/")
}

// WithinAny reports whether inner is [Within] any of outers.
func WithinAny(inner string, outers ...string) bool {
	return slices.ContainsFunc(outers, func(outer string) bool { return Within(inner, outer) })
}

// Rebase moves a path from beneath one directory to beneath another.
func Rebase(path, from, to string) string { return filepath.Join(to, strings.TrimPrefix(path, from)) }

// IsTooBroad reports whether a real directory holds too much to be shared without being asked for. home is the caller's, or "".
func IsTooBroad(dir, home string) bool {
	switch {
	case dir == "/" || home != "" && Within(home, dir):
		return true
	case Within(dir, "/dev/shm") || Within(dir, "/run/media"):
		return dir == "/dev/shm" || dir == "/run/media"
	case WithinAny(dir, "/var", "/home"):
		return strings.Count(dir, "/") <= 2
	}
	return dir == "/tmp" || dir == "/root" || WithinAny(dir, "/etc", "/boot", "/dev", "/proc", "/run", "/sys")
}

func statRegularFile(path string) (mode uint32, isRegular bool) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stat.Mode, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
}

// IsRegularFile reports whether a path leads to a regular file.
func IsRegularFile(path string) bool {
	_, isRegular := statRegularFile(path)
	return isRegular
}

// IsExecutable reports whether a path leads to a regular file that has an execute bit.
func IsExecutable(path string) bool {
	mode, isRegular := statRegularFile(path)
	return isRegular && mode&0o111 != 0
}

// IsELF reports whether a path leads to a compiled program or library.
func IsELF(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	var magic [4]byte
	_, _ = file.Read(magic[:])
	return string(magic[:]) == "\x7fELF"
}

// ReadRegularFile returns the text of a file, or nil if it is not a regular file, is over the limit or cannot be read.
func ReadRegularFile(path string, limit int64) []byte {
	if !IsRegularFile(path) {
		return nil
	}
	content, _ := textfile.Read(path, limit)
	return content
}
