package changes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var errChangedMeanwhile = errors.New("it changed on the host meanwhile")

// target is a directory of the host's, with the steps to take in it.
type target struct {
	treePlan
	set     *set
	top     *dir
	host    *cursor
	resumed bool
	// found is what check saw at each step's path, and done whether that was the wanted result.
	found []node
	done  []bool
	// holds says which kept content a file of the host's is known to have.
	holds map[identity]int
	flush flusher
}

func openTarget(s *set, tree treePlan) (*target, error) {
	var rights uint32
	if os.Geteuid() != 0 {
		rights = toWrite
	}
	top, err := openTree(openShared, string(tree.Dir), rights)
	if err != nil {
		return nil, err
	}
	return &target{treePlan: tree, set: s, top: top, host: &cursor{here: top}, resumed: s.started(), holds: map[identity]int{}}, nil
}

func (t *target) hostPath(path string) string { return filepath.Join(string(t.Dir), path) }

// temporary is the name under which each file is made, beside its place.
func (t *target) temporary() string { return ".lockrun-" + t.set.id }

// check returns the conflicts, or an error if a step is bound to fail.
func (t *target) check() (conflicts []string, err error) {
	present, err := t.findSpared()
	if err != nil {
		return nil, err
	}
	t.Steps = present.keep(t.Steps)
	t.found, t.done = make([]node, len(t.Steps)), make([]bool, len(t.Steps))
	planned := make(map[string]bool, len(t.Steps))
	for _, s := range t.Steps {
		planned[s.path()] = true
	}
	for i, s := range t.Steps {
		parent, name, now, err := t.host.look(s.path())
		if err == nil {
			t.found[i] = now
			t.done[i], err = t.isWanted(s, parent, name, now)
		}
		if err == nil && !t.done[i] {
			if present.isInTheWayOf(s, now) {
				return nil, t.blocked(present, s.path())
			}
			if s.Conflict || !t.isExpected(s, now) || now.isFile() && differsFrom(s.Digest, parent, name) {
				conflicts = append(conflicts, t.hostPath(s.path()))
			}
			err = mayChange(s, parent, now)
		}
		if err == nil && now.isDir() && s.Old.isDir() && !s.New.isDir() {
			var names []string
			names, err = namesIn(parent, name)
			for _, name := range names {
				if path := join(s.path(), name); !planned[path] && name != t.temporary() {
					conflicts = append(conflicts, t.hostPath(path))
				}
			}
		}
		if err != nil {
			return nil, at(t.hostPath(s.path()), err)
		}
	}
	return conflicts, nil
}

func namesIn(parent *dir, name string) ([]string, error) {
	d, err := parent.enter(name)
	if err != nil {
		return nil, err
	}
	defer d.close()
	return d.names()
}

// isWanted says whether the host already has a step's result.
func (t *target) isWanted(s step, parent *dir, name string, now node) (bool, error) {
	switch {
	case now.format() != s.New.format():
		return false, nil
	case now.isDir():
		return s.onlyLeadsOn() || now.bits() == s.New.bits(), nil
	case now.Mode != s.New.format()|s.New.bits() || now.Target != s.New.Target:
		return false, nil
	case !now.isFile():
		return true, nil
	case now.Size != s.New.Size:
		return false, nil
	case t.holds[now.identity()] == s.Content:
		return true, nil
	}
	present, err := parent.open(name)
	if errors.Is(err, unix.EACCES) {
		return t.resumed && now.Mtime == s.New.Mtime && now.Inode != s.Old.Inode, nil
	} else if err != nil {
		return false, err
	}
	defer present.Close()
	kept, err := t.set.content(s)
	if err != nil {
		return false, err
	}
	defer kept.Close()
	same, err := equalContent(present, kept, now.Size)
	if same && now.Links > 1 {
		t.holds[now.identity()] = s.Content
	}
	return same, err
}

// isExpected says whether the host has what a step starts from, or what a killed apply leaves of it.
func (t *target) isExpected(s step, now node) bool {
	switch {
	case now.isDir() && s.Old.isDir():
		return !s.New.isDir() || now.bits() == s.Old.bits() || now.bits() == s.Old.bits()|toWrite || t.resumed && now.bits() == s.New.bits()|toWrite
	case now.isDir():
		return t.resumed && s.New.isDir()
	case !now.exists() && s.Old.exists():
		return t.resumed && s.Old.isDir() != s.New.isDir()
	}
	return now.isStill(s.Old)
}

func mayChange(s step, parent *dir, now node) error {
	switch {
	case parent == nil:
		return nil
	case now.isDir() && s.New.isDir():
		if uid := os.Geteuid(); uid != 0 && uid != int(now.uid) {
			return errors.New("only its owner can change its mode")
		}
		return nil
	case now.isMount:
		return errIsMount
	}
	if err := unix.Faccessat(parent.fd(), ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("its directory cannot be written: %w", err)
	}
	return nil
}

var errIsMount = errors.New("it is a mount point, which cannot be removed or replaced")
