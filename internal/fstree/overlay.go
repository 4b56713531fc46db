package fstree

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

// These are the attributes of an overlay that is mounted with userxattr, as all of lockrun's are.
const (
	overlayXattrPrefix = "user.overlay."
	opaqueXattr        = overlayXattrPrefix + "opaque"
	originXattr        = overlayXattrPrefix + "origin"
)

// escapedXattrPrefix begins an attribute that overlayfs ignores. From Linux 6.7 it shows it with the plain prefix.
const escapedXattrPrefix = overlayXattrPrefix + "overlay."

// IsWhiteout reports whether the entry hides the files of its name in lower layers. A whiteout is
// the character device 0:0; overlayfs shows any other device as what it is.
func (e Entry) IsWhiteout() bool { return e.Type() == unix.S_IFCHR && e.Rdev == 0 }

// MakeWhiteout makes a whiteout in the directory dir.
func MakeWhiteout(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFCHR, 0) }

// IsOpaque reports whether a directory, named as for [Lstat], hides the contents of those in lower layers.
// Only the value "y" means that: with "x", overlayfs still merges the directory.
func IsOpaque(dir int, name string) (bool, error) {
	var value [1]byte
	_, err := getOverlayXattr(dir, name, opaqueXattr, value[:])
	return value[0] == 'y', err
}

// MarkOpaque makes a directory, named as for [Lstat], opaque.
func MarkOpaque(dir int, name string) error { return Xattrs{opaqueXattr: "y"}.Set(dir, name, nil) }

func getOverlayXattr(dir int, name, xattr string, into []byte) (found bool, err error) {
	file := xattrFileAt(dir, name)
	_, err = file.get(file.path, xattr, into)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.ERANGE) {
		return false, nil
	}
	return err == nil, err
}

// Overlay is one directory as overlayfs merges it, read without mounting anything. It has a Dir for
// each layer, the top one first, or nil where a layer adds nothing.
type Overlay []*Dir

// Lstat describes the entry that the overlay shows under a name, and returns the layer that holds it.
func (o Overlay) Lstat(name string) (Entry, int, error) {
	e, layer, err := o.Topmost(name)
	if e.IsWhiteout() {
		return Entry{}, 0, err
	}
	return e, layer, err
}

// Topmost is [Overlay.Lstat] for layers that have others beneath them, so it returns a whiteout too.
func (o Overlay) Topmost(name string) (Entry, int, error) {
	for layer, d := range o {
		if e, err := d.Lstat(name); err != nil || e.Exists() {
			return e, layer, err
		}
	}
	return Entry{}, 0, nil
}

// Enter opens a subdirectory in each layer that adds to it.
func (o Overlay) Enter(name string) (Overlay, error) {
	child, _, err := o.enter(name, len(o)-1)
	return child, err
}

// EnterUpper is [Overlay.Enter] for layers that have others beneath them. It also reports whether they hide
// what those others have in the subdirectory.
func (o Overlay) EnterUpper(name string) (child Overlay, hidesLower bool, err error) {
	return o.enter(name, len(o))
}

// enter looks for opaque directories only in as many layers as mayHide.
func (o Overlay) enter(name string, mayHide int) (child Overlay, hidesLower bool, err error) {
	child = make(Overlay, len(o))
	for layer := 0; layer < len(o) && !hidesLower && err == nil; layer++ {
		var e Entry
		if e, err = o[layer].Lstat(name); !e.IsDir() {
			hidesLower = e.Exists()
		} else if child[layer], err = o[layer].Enter(name); err == nil && layer < mayHide {
			hidesLower, err = IsOpaque(child[layer].fd, "")
		}
	}
	if err != nil {
		child.Close()
		return nil, false, err
	}
	return child, hidesLower, nil
}

// WasCopiedUp reports whether overlayfs made an entry by copying one from beneath all of these layers.
func (o Overlay) WasCopiedUp(name string) (copied bool, err error) {
	for _, d := range o {
		e, err := d.Lstat(name)
		if err != nil || e.IsWhiteout() {
			return copied, err
		} else if !e.Exists() {
			continue
		}
		if copied, err = getOverlayXattr(d.fd, name, originXattr, nil); !copied {
			return false, err
		}
	}
	return copied, nil
}

// Names returns the names in all layers, sorted. They include whiteouts, for which Lstat finds nothing.
func (o Overlay) Names() (all []string, err error) {
	for _, d := range o {
		names, err := d.Names()
		if err != nil {
			return nil, err
		}
		all = MergeNames(all, names)
	}
	return all, nil
}

// Close closes the directory in every layer.
func (o Overlay) Close() {
	for _, d := range o {
		_ = d.Close() // after ErrMoved, the walk's next call above fails
	}
}

// MergeNames adds names to a sorted list, and keeps it sorted and free of duplicates.
func MergeNames(sorted, more []string) []string {
	if len(more) == 0 {
		return sorted
	}
	sorted = append(sorted, more...)
	slices.Sort(sorted)
	return slices.Compact(sorted)
}

// LookupInLayers is [Overlay.Lstat] and [Overlay.Enter] by path, for layers that nothing else changes. It opens
// nothing, so it suits a few lookups in many layers. layers are the top directories of those that make up the
// parent of path, which starts with a slash and has no link above its last name. The result has those that make
// up the entry, and is empty if there is no such entry.
func LookupInLayers(layers []string, path string) (found Entry, merged []string, err error) {
	for i, layer := range layers {
		hidesLower := false
		err := longpath.Use(layer+path, func(path string) error {
			e, err := Lstat(unix.AT_FDCWD, path)
			if hidesLower = e.Exists() && !e.IsDir(); !e.Exists() || e.IsWhiteout() || found.Exists() && !e.IsDir() {
				return err
			}
			if merged = append(merged, layer); !found.Exists() {
				found = e
			}
			if e.IsDir() && i < len(layers)-1 {
				hidesLower, err = IsOpaque(unix.AT_FDCWD, path)
			}
			return err
		})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return Entry{}, nil, err
		}
		if hidesLower {
			break
		}
	}
	return found, merged, nil
}
