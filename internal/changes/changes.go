// Package changes reads what a sandbox changed in a copy-on-write tree, and writes it back to the host.
//
// A scan turns a tree into steps, one for each path that differs and each directory above one. List and
// Patch print steps; Apply stores them with the new content, checks them against the host, and takes them.
// Every file is reached from a descriptor of its directory, and no link is followed on either side.
package changes

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lockrun/lockrun/internal/event"
)

// Tree is a directory as a sandbox left it. The sandbox is gone, or frozen.
type Tree struct {
	// Lowers are what the sandbox started from, the top one first: the host's directory by a path without
	// links, an image's layers, or nothing.
	Lowers []string
	// Upper is the upper directory of an overlay mounted with userxattr. It may lead through /proc/self/fd.
	Upper string
	// Manifest, if set, is the file from [Copy]. Upper is then that whole copy.
	Manifest string
	// Store, if set, is the directory that Upper and Manifest start with. No link beneath it is followed:
	// a sandbox that shares a directory above it could have put one there.
	Store string
	// Dir is where the sandbox saw the tree.
	Dir string
	// Ignore lists paths, relative to the top, that lockrun covered with mounts. They are no changes, and
	// neither are directories that hold nothing else. No apply harms what the host has there.
	Ignore []string
	// Since is when the sandbox began to see Lowers, from [Now]. What changed there later is a conflict.
	Since time.Time
	// Baseline, if set, reveals the changes there that move no ctime. BaselineFile is a saved one, which may be missing.
	Baseline     *Baseline
	BaselineFile string
	// Say, if set, is told by [List] and [Apply] of the host's files that stay in a directory which the sandbox removed.
	Say event.Sink
	// Prefix is a relative path that [Patch] puts before each name, to tell several trees apart.
	Prefix string
}

func (t Tree) isShared() bool { return len(t.Lowers) == 1 && t.Dir != "/" }

// name is the host's directory for a shared tree, and otherwise the sandbox's.
func (t Tree) name() string {
	if t.isShared() {
		return t.Lowers[0]
	}
	return t.Dir
}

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
	// Type is file, directory, symlink, fifo or special: what the path is now, or was until deleted.
	Type string `json:"type"`
}

// Letter returns A, M or D.
func (c Change) Letter() string { return strings.ToUpper(c.Kind[:min(1, len(c.Kind))]) }

// String returns the letter and the path, as one line that is safe for a terminal.
func (c Change) String() string { return c.Letter() + " " + Quote(c.Path) }

// Quote returns a path as it is, or as a quoted string if it could be misread or could steer a terminal.
func Quote(path string) string {
	if quoted := strconv.Quote(path); len(quoted) != len(path)+2 {
		return quoted
	}
	return path
}

// wireChange keeps path a string for every reader, and adds the exact bytes where JSON cannot hold them.
type wireChange struct {
	plainChange
	PathBytes []byte `json:"path_bytes,omitempty"`
}

type plainChange Change

// MarshalJSON implements [json.Marshaler].
func (c Change) MarshalJSON() ([]byte, error) {
	wire := wireChange{plainChange: plainChange(c)}
	if !utf8.ValidString(c.Path) {
		wire.PathBytes = []byte(c.Path)
	}
	return json.Marshal(wire)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Change) UnmarshalJSON(data []byte) error {
	var wire wireChange
	err := json.Unmarshal(data, &wire)
	if *c = Change(wire.plainChange); wire.PathBytes != nil {
		c.Path = string(wire.PathBytes)
	}
	return err
}

// List returns the changes, sorted by path. A directory is listed only if its mode changed, or if it
// came or went with nothing in it.
func List(tree Tree) ([]Change, error) {
	found, err := scanTree(tree, struct{}{})
	if err != nil {
		return nil, err
	}
	tree.tell(found)
	return describe(tree.name(), found.Steps), nil
}

func (t Tree) tell(found findings) {
	if line := found.notice(t.name()); line != "" && t.Say != nil {
		t.Say.Emit(event.Line(line))
	}
}

func describe(dir string, steps []step) []Change {
	list := []Change{}
	for i, s := range steps {
		before, after := s.Old, s.New
		if i+1 < len(steps) && isBeneath(steps[i+1].path(), s.path()) { // the entries speak for their directory
			switch {
			case !before.isDir():
				after = node{}
			case !after.isDir():
				before = node{}
			}
		}
		change := Change{Kind: Modified, Path: s.path(), Dir: dir, Type: after.typeName()}
		switch {
		case !before.exists() && !after.exists(), s.onlyLeadsOn():
			continue
		case !before.exists():
			change.Kind = Added
		case !after.exists():
			change.Kind, change.Type = Deleted, before.typeName()
		}
		list = append(list, change)
	}
	slices.SortFunc(list, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return list
}
