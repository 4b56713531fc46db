package view

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Within reports whether inner is outer or lies beneath it. Both are clean and absolute.
func Within(inner, outer string) bool {
	rest, ok := strings.CutPrefix(inner, outer)
	return ok && (rest == "" || rest[0] == '/' || outer == "/")
}

func withinAny(inner string, outers ...string) bool {
	for _, outer := range outers {
		if Within(inner, outer) {
			return true
		}
	}
	return false
}

// rebase moves a path from beneath one directory to beneath another.
func rebase(path, from, to string) string { return filepath.Join(to, strings.TrimPrefix(path, from)) }

// resolver follows links in the host's paths, and asks the kernel about each path once.
type resolver struct {
	targets map[string]linkTarget
	buffer  [unix.PathMax]byte
}

type linkTarget struct {
	target string
	err    error
}

// readLink returns a link's target, or "" for a path that is no link.
func (r *resolver) readLink(path string) (string, error) {
	known, ok := r.targets[path]
	if !ok {
		size, err := unix.Readlink(path, r.buffer[:])
		if err == nil {
			known.target = string(r.buffer[:size])
		} else if err != unix.EINVAL {
			known.err = err
		}
		r.targets[path] = known
	}
	return known.target, known.err
}

// resolve returns an absolute path without links, and the links that lead there.
func (r *resolver) resolve(path string) (real string, links []rootfs.Link, err error) {
	const maxLinks = 40
	real = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if name == "" || name == "." {
			continue
		}
		if name == ".." {
			real = filepath.Dir(real)
			continue
		}
		next := strings.TrimSuffix(real, "/") + "/" + name
		target, err := r.readLink(next)
		switch {
		case err != nil:
			return "", nil, err
		case target == "":
			real = next
		case len(links) == maxLinks:
			return "", nil, unix.ELOOP
		default:
			links = append(links, rootfs.Link{Path: next, Target: target})
			if rest = target + "/" + rest; target[0] == '/' {
				real = "/"
			}
		}
	}
	return real, links, nil
}

// resolveMissing returns the path without links that a clean, absolute one will have once it is made.
func (r *resolver) resolveMissing(path string) string {
	if real, _, err := r.resolve(path); err == nil || path == "/" {
		return real
	}
	return filepath.Join(r.resolveMissing(filepath.Dir(path)), filepath.Base(path))
}

func (r *resolver) exists(path string) bool {
	_, err := r.readLink(path)
	return err == nil
}

// ofKind chooses entries of one of the DT_ kinds.
func ofKind(want uint8) func(string, uint8) bool {
	return func(_ string, kind uint8) bool { return kind == want }
}

// isChild chooses every entry but "." and "..".
func isChild(name string, _ uint8) bool { return name != "." && name != ".." }

// list returns the names that wanted chooses from a directory without links, or none if it cannot be
// read. Unlike os.ReadDir it allocates nothing for the rest, so wanted must not keep the name.
func (r *resolver) list(dir string, wanted func(name string, kind uint8) bool) []string {
	return r.listUpTo(math.MaxInt, dir, wanted)
}

// listStart is list for a directory that may be huge. It looks at the first thousand names or so.
func (r *resolver) listStart(dir string, wanted func(name string, kind uint8) bool) []string {
	return r.listUpTo(8, dir, wanted)
}

func (r *resolver) listUpTo(reads int, dir string, wanted func(name string, kind uint8) bool) (names []string) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	const sizeAt, kindAt, nameAt = 16, 18, 19 // in a linux_dirent64
	for range reads {
		size, err := unix.Getdents(fd, r.buffer[:])
		if err != nil || size == 0 {
			return names
		}
		for rest := r.buffer[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[sizeAt:]):] {
			name, kind := unsafe.String(&rest[nameAt], bytes.IndexByte(rest[nameAt:], 0)), rest[kindAt]
			if wanted(name, kind) {
				names = append(names, strings.Clone(name))
			}
		}
	}
	return names
}

func isExecutable(path string) bool {
	file := Mount{Source: path}
	return file.stat() == nil && file.Mode&unix.S_IFMT == unix.S_IFREG && file.Mode&0o111 != 0
}

func isELF(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	var magic [4]byte
	_, _ = file.Read(magic[:])
	return string(magic[:]) == "\x7fELF"
}

const maxConfigSize = 1 << 20

// ReadRegular returns the content of a regular file within a size limit, or nothing.
func ReadRegular(path string, limit int64) []byte {
	file := Mount{Source: path}
	if file.stat() != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	content, _ := textfile.Read(path, limit)
	return content
}
