package changes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// KeptError says that some or all of the changes were not applied, and that they are kept under ID.
type KeptError struct {
	ID string
	// Conflicts are the absolute paths that the host changed too.
	Conflicts []string
	// Err, if set, is a cause that --force does not override.
	Err error
	// Partly says that the host may hold some of the changes.
	Partly bool
}

func (e *KeptError) Unwrap() error { return e.Err }

func (e *KeptError) Error() string {
	outcome := "nothing was applied"
	if e.Partly {
		outcome = "part may have been applied"
	}
	if e.Err != nil {
		return fmt.Sprintf("apply the changes: %v; %s, and they are kept: finish with `lockrun changes apply %s`", e.Err, outcome, e.ID)
	}
	return fmt.Sprintf("conflict: %s changed on the host meanwhile; %s, and the changes are kept: "+
		"see `lockrun changes show --patch %[3]s`, then `lockrun changes apply --force %[3]s` or `lockrun changes discard %[3]s`",
		display.ListPaths(e.Conflicts), outcome, e.ID)
}

// Apply writes each tree's changes to its one lower directory. It returns the changes, even with an error.
// If it fails or is killed after it has stored them, they are kept for `lockrun changes`, and the error is a [*KeptError].
func Apply(trees []Tree) ([]Change, error) { return apply(trees, false) }

// Overwrite is [Apply] that lets the sandbox's side win every conflict.
func Overwrite(trees []Tree) ([]Change, error) { return apply(trees, true) }

func apply(trees []Tree, force bool) ([]Change, error) {
	store, err := lockStore(true)
	if err != nil {
		return nil, fmt.Errorf("nothing was applied: %w", err)
	}
	defer store.Close()
	// A box that applies again finishes its earlier apply if that began to write, and otherwise replaces it.
	origin, list := originOf(trees), []Change{}
	var replaced []*keptSet
	for _, earlier := range setsFrom(store, origin) {
		if !earlier.started() {
			replaced = append(replaced, earlier)
			continue
		}
		list = append(list, earlier.changes()...)
		if err := earlier.apply(force); err != nil {
			return list, err
		}
	}
	p := plan{Version: planVersion, Created: time.Now().UTC()}
	var changed []Tree
	found := make([]scanResult, len(trees))
	for i, tree := range trees {
		planned, err := planTree(tree)
		if err != nil {
			return list, err
		}
		found[i] = planned.scanResult
		if len(planned.Steps) > 0 {
			p.Trees, changed = append(p.Trees, planned), append(changed, tree)
		}
	}
	list = append(list, p.changes()...)
	if err := p.checkOverlap(); err != nil {
		return list, err
	}
	var s *keptSet
	if len(changed) > 0 {
		if s, err = keep(store, p, changed, origin); err != nil {
			return list, fmt.Errorf("nothing was applied: store the changes in %s (set LOCKRUN_HOME to move it): %w", store.Name(), textfile.Plain(err))
		}
	}
	for _, earlier := range replaced {
		_ = earlier.remove() // at worst it stays listed
	}
	if s != nil {
		if err := s.apply(force); err != nil {
			return list, err
		}
	}
	for i, tree := range trees {
		found[i].reportLeftInPlace(tree.name(), tree.Events)
	}
	return list, nil
}

// checkOverlap refuses changes to one place through two trees. Only a box of an earlier release has such trees.
func (p plan) checkOverlap() error {
	within := func(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
	for i, outer := range p.Trees {
		for j, inner := range p.Trees {
			if i == j || !within(string(inner.Dir), string(outer.Dir)) {
				continue
			}
			innerChanged := map[string]bool{} // false for a directory that is only above a change
			for _, st := range inner.Steps {
				innerChanged[fstree.Join(string(inner.Dir), st.path())] = !st.isUnchangedDir()
			}
			for _, st := range outer.Steps {
				path := fstree.Join(string(outer.Dir), st.path())
				changed, inBoth := innerChanged[path]
				if changed || !st.isUnchangedDir() && (inBoth || within(string(inner.Dir), path)) {
					return fmt.Errorf("nothing was applied: %s was changed through two --cow shares; undo the change in one of them", display.AbbreviatePath(path))
				}
			}
		}
	}
	return nil
}

func planTree(tree Tree) (treePlan, error) {
	if len(tree.Lowers) != 1 {
		return treePlan{}, fmt.Errorf("apply the changes to %s: it is not a directory of the host's", tree.Dir)
	}
	host, err := filepath.Abs(tree.Lowers[0])
	if err != nil {
		return treePlan{}, err
	}
	planned := treePlan{Dir: safejson.Name(host)}
	if info, err := os.Stat(host); err == nil {
		planned.Mode = uint32(info.Mode().Perm())
	}
	if planned.scanResult, err = scanTree(tree, struct{}{}); err != nil {
		return planned, err
	}
	return planned, planned.fillACLIDs()
}

// apply checks every tree before it writes to any, and removes the set once the host holds all of it.
func (s *keptSet) apply(force bool) error {
	err := s.withHostTrees(func(hosts []*hostTree) error {
		conflicts, err := checkAll(hosts)
		if err != nil {
			return err
		}
		if len(conflicts) > 0 && !force {
			return &KeptError{ID: s.id, Conflicts: conflicts, Partly: s.started()}
		}
		if err := os.WriteFile(s.file(startedName), nil, 0o600); err != nil {
			return textfile.Plain(err)
		}
		for _, h := range hosts {
			if err := h.write(force); err != nil {
				return err
			}
		}
		return nil
	})
	if _, kept := errors.AsType[*KeptError](err); kept {
		return err
	} else if blocked, found := errors.AsType[*blockedError](err); found {
		return &KeptError{ID: s.id, Conflicts: []string{blocked.stepPath}, Err: err, Partly: s.started()}
	} else if err != nil {
		return &KeptError{ID: s.id, Err: err, Partly: s.started()}
	}
	return s.remove()
}

func (s *keptSet) withHostTrees(work func([]*hostTree) error) error {
	var hosts []*hostTree
	for _, tree := range s.Trees {
		h, err := openHostTree(s, tree)
		if err != nil {
			return err
		}
		defer h.close()
		hosts = append(hosts, h)
	}
	return work(hosts)
}

func checkAll(hosts []*hostTree) (conflicts []string, err error) {
	for _, h := range hosts {
		found, err := h.check()
		if err != nil {
			return nil, err
		}
		conflicts = append(conflicts, found...)
	}
	return conflicts, nil
}
