package fstree

import "strings"

// The methods in this file move attributes between ordinary directories and an overlay's layers. In a layer,
// overlayfs takes those with its own prefix as instructions.

// Escaped returns the attributes with which a layer shows a file that has these in an ordinary directory.
func (x Xattrs) Escaped() Xattrs {
	return x.renamed(func(rest string) string { return escapedXattrPrefix + rest })
}

// Unescaped undoes [Xattrs.Escaped], and leaves out overlayfs's own attributes.
func (x Xattrs) Unescaped() Xattrs {
	return x.WithoutMarks().renamed(func(rest string) string { return "user." + rest })
}

// WithoutMarks leaves out the attributes that overlayfs has put on a file in one of its layers.
func (x Xattrs) WithoutMarks() Xattrs {
	return x.renamed(func(rest string) string {
		if name := overlayXattrPrefix + rest; strings.HasPrefix(name, escapedXattrPrefix) {
			return name
		}
		return ""
	})
}

// renamed passes rename the rest of each name that has overlayfs's prefix. It leaves out those for which that returns "".
func (x Xattrs) renamed(rename func(rest string) string) (result Xattrs) {
	for name, value := range x {
		if rest, isOverlays := strings.CutPrefix(name, overlayXattrPrefix); isOverlays {
			name = rename(rest)
		}
		if name != "" {
			result = result.with(name, value)
		}
	}
	return result
}

func (x Xattrs) with(name, value string) Xattrs {
	if x == nil {
		x = Xattrs{}
	}
	x[name] = value
	return x
}

// NeedOverlay reports whether any of the attributes is one that an overlay hides or renames.
func (x Xattrs) NeedOverlay() bool {
	for name := range x {
		if strings.HasPrefix(name, overlayXattrPrefix) {
			return true
		}
	}
	return false
}

// IsCopiedUp reports whether these are the attributes of an entry that overlayfs has copied from a lower layer.
func (x Xattrs) IsCopiedUp() bool {
	_, found := x[originXattr]
	return found
}

// WithCopiedUp adds the mark that [Xattrs.IsCopiedUp] looks for. Overlayfs hides the whiteouts in a directory that has it,
// even if no lower layer has that directory.
func (x Xattrs) WithCopiedUp() Xattrs { return x.with(originXattr, "") }

// IsOpaque reports whether these are the attributes of a directory that hides those in lower layers.
func (x Xattrs) IsOpaque() bool { return x[opaqueXattr] == "y" }

// WithOpaque adds the mark that [Xattrs.IsOpaque] looks for.
func (x Xattrs) WithOpaque() Xattrs { return x.with(opaqueXattr, "y") }
