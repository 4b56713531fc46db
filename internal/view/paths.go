package view

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/textfile"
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
		} else if err != unix.EINVAL { //nolint:errorlint // a bare errno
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
		next := filepath.Join(real, name)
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

func (r *resolver) exists(path string) bool {
	_, err := r.readLink(path)
	return err == nil
}

type dirEntry struct {
	name string
	// kind is one of the DT_ constants.
	kind uint8
}

// list returns a directory's entries, unsorted, or none if it cannot be read. It skips the poller
// set-up and the sorting of os.ReadDir, which would be paid on every start.
func list(dir string) (entries []dirEntry) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	const sizeAt, kindAt, nameAt = 16, 18, 19 // in a linux_dirent64
	var buffer [8192]byte
	for {
		size, err := unix.Getdents(fd, buffer[:])
		if err != nil || size == 0 {
			return entries
		}
		for rest := buffer[:size]; len(rest) > 0; rest = rest[int(rest[sizeAt])|int(rest[sizeAt+1])<<8:] {
			if name := unix.ByteSliceToString(rest[nameAt:]); name != "." && name != ".." {
				entries = append(entries, dirEntry{name, rest[kindAt]})
			}
		}
	}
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
