package hostpath

import (
	"bytes"
	"encoding/binary"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Resolver follows symbolic links and lists directories. It asks the kernel about each path once, and caches
// the answer. The zero value is ready to use.
type Resolver struct {
	// SizeHint is how many paths to make room for at once.
	SizeHint int

	cache  map[string]readlinkResult
	buffer [unix.PathMax]byte
}

// Link is a symbolic link.
type Link struct{ Path, Target string }

type readlinkResult struct {
	target string
	err    error
}

// ClearCache must be called after making a path that the resolver has seen to be missing.
func (r *Resolver) ClearCache() { clear(r.cache) }

// ReadLink returns a link's target, or "" for a path that is not a link.
func (r *Resolver) ReadLink(path string) (string, error) {
	result, cached := r.cache[path]
	if !cached {
		size, err := unix.Readlink(path, r.buffer[:])
		if err == nil {
			result.target = string(r.buffer[:size])
		} else if err != unix.EINVAL {
			result.err = err
		}
		if r.cache == nil {
			r.cache = make(map[string]readlinkResult, r.SizeHint)
		}
		r.cache[path] = result
	}
	return result.target, result.err
}

// Exists reports whether anything is at a path, even a dangling link.
func (r *Resolver) Exists(path string) bool {
	_, err := r.ReadLink(path)
	return err == nil
}

// Resolve returns the real path of an absolute one, and the links that it followed to get there.
func (r *Resolver) Resolve(path string) (real string, links []Link, err error) {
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
		target, err := r.ReadLink(next)
		switch {
		case err != nil:
			return "", nil, err
		case target == "":
			real = next
		case len(links) == maxLinks:
			return "", nil, unix.ELOOP
		default:
			links = append(links, Link{Path: next, Target: target})
			if rest = target + "/" + rest; target[0] == '/' {
				real = "/"
			}
		}
	}
	return real, links, nil
}

// ResolveMissing returns the real path that a clean, absolute one has now, or will have once it is created.
func (r *Resolver) ResolveMissing(path string) string {
	if real, _, err := r.Resolve(path); err == nil || path == "/" {
		return real
	}
	return filepath.Join(r.ResolveMissing(filepath.Dir(path)), filepath.Base(path))
}

// Trace resolves a path without a cache. If the path leads nowhere, real is "", and links still has the paths
// of the links that were met on the way.
func Trace(path string) (real string, links []string) {
	var r Resolver
	real, _, _ = r.Resolve(path)
	for name, result := range r.cache {
		if result.target != "" {
			links = append(links, name)
		}
	}
	slices.Sort(links)
	return real, links
}

// Filter chooses directory entries by name and DT_ type. The name is valid only during the call.
type Filter func(name string, entryType uint8) bool

// OfType chooses the entries of one DT_ type.
func OfType(want uint8) Filter {
	return func(_ string, entryType uint8) bool { return entryType == want }
}

// AnyChild chooses every entry but "." and "..".
func AnyChild(name string, _ uint8) bool { return name != "." && name != ".." }

// List returns the chosen names in a directory, or none if it cannot be read.
// Unlike os.ReadDir, it allocates nothing for the other entries.
func (r *Resolver) List(dir string, chosen Filter) []string { return r.list(dir, chosen, math.MaxInt) }

// ListFirst is List for a directory that may be huge. It reads only the first thousand entries or so.
func (r *Resolver) ListFirst(dir string, chosen Filter) []string { return r.list(dir, chosen, 8) }

func (r *Resolver) list(dir string, chosen Filter, maxReads int) (names []string) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	const sizeOffset, typeOffset, nameOffset = 16, 18, 19 // in a linux_dirent64
	for range maxReads {
		size, err := unix.Getdents(fd, r.buffer[:])
		if err != nil || size == 0 {
			return names
		}
		for rest := r.buffer[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[sizeOffset:]):] {
			name := unsafe.String(&rest[nameOffset], bytes.IndexByte(rest[nameOffset:], 0))
			if chosen(name, rest[typeOffset]) {
				names = append(names, strings.Clone(name))
			}
		}
	}
	return names
}
