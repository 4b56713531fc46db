package changes

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

const overlayPrefix = "user.overlay."

// overlayMark returns an attribute that overlayfs left on an entry.
func overlayMark(d *dir, name, mark string) (value string, found bool, err error) {
	var buffer [256]byte
	length, err := unix.Lgetxattr(d.entryPath(name), overlayPrefix+mark, buffer[:])
	switch {
	case err == nil:
		return string(buffer[:length]), true, nil
	case errors.Is(err, unix.ENODATA), errors.Is(err, unix.ENOTSUP), errors.Is(err, unix.ERANGE):
		return "", false, nil
	}
	return "", false, err
}

// isOpaque says whether a directory hides those of the same path in the layers below.
func isOpaque(d *dir) (bool, error) {
	value, _, err := overlayMark(d, ".", "opaque")
	return value == "y", err
}

// stack is one directory as overlayfs merges it from layers, the top one first. A layer that adds nothing is nil.
type stack []*dir

// look returns what has this name, and the layer that holds it.
func (s stack) look(name string) (node, int, error) {
	for layer, d := range s {
		if n, err := d.look(name); err != nil || n.isWhiteout() {
			return node{}, 0, err
		} else if n.exists() {
			return n, layer, nil
		}
	}
	return node{}, 0, nil
}

func (s stack) enter(name string) (stack, error) {
	child := make(stack, len(s))
	for layer, d := range s {
		n, err := d.look(name)
		if err == nil && !n.exists() {
			continue
		}
		last := !n.isDir()
		if !last {
			child[layer], err = d.enter(name)
		}
		if err == nil && !last && layer < len(s)-1 {
			last, err = isOpaque(child[layer])
		}
		if err != nil {
			child.close()
			return nil, err
		}
		if last {
			break
		}
	}
	return child, nil
}

// names includes whiteouts, for which look finds nothing.
func (s stack) names() (all []string, err error) {
	for _, d := range s {
		names, err := d.names()
		if err != nil {
			return nil, err
		}
		all = union(all, names)
	}
	return all, nil
}

func (s stack) close() {
	for _, d := range s {
		d.close()
	}
}

// union adds names to a sorted list.
func union(sorted, more []string) []string {
	if len(more) == 0 {
		return sorted
	}
	sorted = append(sorted, more...)
	slices.Sort(sorted)
	return slices.Compact(sorted)
}
