package gitindex

import (
	"bytes"
	"errors"
)

// ErrUnsafePath means that git would write outside the work tree, or into a git directory, when it checks an entry out.
var ErrUnsafePath = errors.New("it has a path that git would never add")

// CheckPaths fails unless an index is sound. Git checks a path when it adds an entry, and not when it reads one.
func CheckPaths(data []byte, usesSHA256 bool) error {
	isSafe := true
	_, err := scan(data, usesSHA256, func(_ entry, path []byte) { isSafe = isSafe && isSafePath(path) })
	if !isSafe {
		return ErrUnsafePath
	}
	return err
}

// isSafePath also allows the empty name of a split index's entry, and the last slash of a sparse one's.
func isSafePath(path []byte) bool {
	if len(path) == 0 {
		return true
	}
	for name := range bytes.SplitSeq(bytes.TrimSuffix(path, []byte("/")), []byte("/")) {
		// Some filesystems ignore case and the dots and spaces at a name's end, and have short names.
		if short := bytes.TrimRight(name, ". "); len(name) == 0 || string(name) == "." || string(name) == ".." ||
			bytes.EqualFold(short, []byte(".git")) || bytes.EqualFold(short, []byte("git~1")) {
			return false
		}
	}
	return true
}
