package changes

import (
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// step takes one path from Old to New. Steps come in the order of a walk, a directory before its entries.
type step struct {
	Path safejson.Name `json:"path"`
	Old  fstree.Entry  `json:"old,omitzero"`
	New  fstree.Entry  `json:"new,omitzero"`
	// Layer is the index of the lower that holds Old.
	Layer int `json:"layer,omitempty"`
	// Upper is the index of the upper layer that holds New. It is cleared once New's content is stored.
	Upper int `json:"upper,omitempty"`
	// Link is the path of another hard link to New.
	Link safejson.Name `json:"link,omitempty"`
	// Content is the number of the kept file that holds New's bytes.
	Content int `json:"content,omitempty"`
	// The ACLs are New's. They are unset for a directory that the host has too.
	acls
	// Digest is of Old's content, on a filesystem where a write may not update the ctime.
	Digest []byte `json:"old_digest,omitempty"`
	// Conflict says that the host changed the path while the sandbox ran.
	Conflict bool `json:"conflict,omitempty"`
}

func (st step) path() string { return string(st.Path) }

// isUnchangedDir is true of a directory that has a step only because something beneath it changed.
func (st step) isUnchangedDir() bool {
	return st.Old.IsDir() && st.New.IsDir() && safePerm(st.Old) == safePerm(st.New)
}

// safePerm returns the permissions that are copied or applied, which never include setuid or setgid.
func safePerm(e fstree.Entry) uint32 { return e.Mode & 0o1777 }

// makeLinkOrFIFO makes an entry like e, with its safe permissions.
func makeLinkOrFIFO(parent *fstree.Dir, name string, e fstree.Entry) error {
	e.Mode = e.Type() | safePerm(e)
	return parent.MakeNode(name, e)
}
