package changes

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// The kinds of change.
const (
	Added    = "added"
	Modified = "modified"
	Deleted  = "deleted"
)

// Change is one entry of the result's changes.
type Change struct {
	// Kind is added, modified or deleted.
	Kind string `json:"kind"`
	// Path is relative to Dir, the shared directory on the host.
	Path string `json:"path"`
	Dir  string `json:"dir"`
	// Type is file, directory, symlink, fifo or special. For a deleted path it is what the path was.
	Type string `json:"type"`
	// RunsOnHost marks a file that the host's git, editor, shell or agent would run, or take commands from, by itself.
	RunsOnHost bool `json:"runs_on_host,omitempty"`
	// Top is the directory that is being listed, if Path is absolute. [Fold] folds only what is beneath it.
	Top string `json:"-"`
}

// Letter returns A, M or D.
func (c Change) Letter() string { return strings.ToUpper(c.Kind[:min(1, len(c.Kind))]) }

// String returns the letter and the path, as one line that is safe for a terminal.
func (c Change) String() string { return c.Letter() + " " + display.QuotePath(c.Path) }

// jsonChange keeps the path a string for every reader, and adds the exact bytes if they are not UTF-8.
type jsonChange struct {
	changeFields
	PathBytes []byte `json:"path_bytes,omitempty"`
}

type changeFields Change

// MarshalJSON implements [json.Marshaler].
func (c Change) MarshalJSON() ([]byte, error) {
	encoded := jsonChange{changeFields: changeFields(c)}
	if !utf8.ValidString(c.Path) {
		encoded.PathBytes = []byte(c.Path)
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Change) UnmarshalJSON(data []byte) error {
	var decoded jsonChange
	err := json.Unmarshal(data, &decoded)
	if *c = Change(decoded.changeFields); decoded.PathBytes != nil {
		c.Path = string(decoded.PathBytes)
	}
	return err
}

// List returns the changes, sorted by path. A directory is listed only if its mode changed, or if it
// was added or deleted with nothing in it.
func List(tree Tree) ([]Change, error) {
	found, err := scanTree(tree, struct{}{})
	if err != nil {
		return nil, err
	}
	found.reportLeftInPlace(tree.name(), tree.Events)
	return markChanges(changesOf(tree.name(), found.Steps), found.Steps, tree.isShare()), nil
}

func changesOf(dir string, steps []step) []Change {
	list := []Change{}
	for i, st := range steps {
		before, after := st.Old, st.New
		if i+1 < len(steps) && fstree.IsBeneath(steps[i+1].path(), st.path()) { // a directory's entries are listed in its place
			switch {
			case !before.IsDir():
				after = fstree.Entry{}
			case !after.IsDir():
				before = fstree.Entry{}
			}
		}
		change := Change{Kind: Modified, Path: st.path(), Dir: dir, Type: typeName(after)}
		switch {
		case !before.Exists() && !after.Exists(), st.isUnchangedDir():
			continue
		case !before.Exists():
			change.Kind = Added
		case !after.Exists():
			change.Kind, change.Type = Deleted, typeName(before)
		}
		list = append(list, change)
	}
	slices.SortFunc(list, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return list
}

func typeName(e fstree.Entry) string {
	switch e.Type() {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "directory"
	case unix.S_IFLNK:
		return "symlink"
	case unix.S_IFIFO:
		return "fifo"
	}
	return "special"
}
