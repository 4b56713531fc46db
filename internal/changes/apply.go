package changes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project/gitguard"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// KeptError says that some or all of the changes were not applied, and that they are kept under ID.
type KeptError struct {
	ID string
	// Selection has the options with which the apply chose a part, each followed by a space.
	Selection string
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
		return fmt.Sprintf("apply the changes: %v; %s, and they are kept: finish with `lockrun changes apply %s%s`", e.Err, outcome, e.Selection, e.ID)
	}
	return fmt.Sprintf("conflict: %s changed on the host meanwhile; %s, and the changes are kept: "+
		"see `lockrun changes show --patch %[3]s`, then `lockrun changes apply --force %[4]s%[3]s` or `lockrun changes discard %[3]s`",
		display.ListPaths(e.Conflicts), outcome, e.ID, e.Selection)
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
	list := []Change{}
	var replaced []*keptSet
	for _, earlier := range setsFrom(store, originOf(trees)) {
		if !earlier.started() {
			replaced = append(replaced, earlier)
			continue
		}
		list, earlier.events = append(list, earlier.changes()...), trees[0].Events
		if err := earlier.apply(force); err != nil {
			return list, err
		}
	}
	p, err := planTrees(trees)
	if err != nil {
		return list, err
	}
	return append(list, p.changes()...), applyPlan(store, p, trees, replaced, force)
}

// Keep stores the trees' changes for `lockrun changes`, and writes nothing to the host. It returns their id, or "" if there are none.
func Keep(trees []Tree) (id string, err error) {
	store, err := lockStore(true)
	if err != nil {
		return "", err
	}
	defer store.Close()
	p, err := planTrees(trees)
	if err != nil {
		return "", err
	}
	s, err := keepPlan(store, p, trees)
	if s == nil {
		return "", err
	}
	return s.id, nil
}

// planTrees returns a plan that has an entry for each tree, even one without changes.
func planTrees(trees []Tree) (plan, error) {
	p := plan{Version: planVersion, Created: time.Now().UTC()}
	for _, tree := range trees {
		planned, err := planTree(tree)
		if err != nil {
			return p, err
		}
		p.Trees = append(p.Trees, planned)
	}
	return p, nil
}

// keepPlan stores a plan that has an entry for each tree. It returns no set if the plan has no step.
func keepPlan(store *os.File, p plan, trees []Tree) (*keptSet, error) {
	if err := p.checkOverlap(); err != nil {
		return nil, err
	}
	stored := plan{Version: p.Version, Created: p.Created}
	var changed []Tree
	for i, planned := range p.Trees {
		if stored.add(planned); len(planned.Steps) > 0 {
			changed = append(changed, trees[i])
		}
	}
	if len(changed) == 0 {
		return nil, nil
	}
	s, err := keep(store, stored, changed, originOf(trees))
	if err != nil {
		return nil, fmt.Errorf("nothing was applied: store the changes in %s (set LOCKRUN_HOME to move it): %w", store.Name(), textfile.Plain(err))
	}
	return s, nil
}

// applyPlan stores such a plan in the place of some earlier sets, and applies it.
func applyPlan(store *os.File, p plan, trees []Tree, replaced []*keptSet, force bool) error {
	s, err := keepPlan(store, p, trees)
	if err != nil {
		return err
	}
	for _, earlier := range replaced {
		_ = earlier.remove() // at worst it stays listed
	}
	if s != nil {
		s.events = trees[0].Events
		if err := s.apply(force); err != nil {
			return err
		}
	}
	for i, tree := range trees {
		p.Trees[i].reportLeftInPlace(tree.name(), tree.Events)
	}
	return nil
}

// checkOverlap refuses changes to one place through two trees. Only a box of an earlier release has such trees.
func (p plan) checkOverlap() error {
	for i, outer := range p.Trees {
		for j, inner := range p.Trees {
			if i == j || !hostpath.Within(string(inner.Dir), string(outer.Dir)) {
				continue
			}
			innerChanged := map[string]bool{} // false for a directory that is only above a change
			for _, st := range inner.Steps {
				innerChanged[fstree.Join(string(inner.Dir), st.path())] = !st.isUnchangedDir()
			}
			for _, st := range outer.Steps {
				path := fstree.Join(string(outer.Dir), st.path())
				changed, inBoth := innerChanged[path]
				if changed || !st.isUnchangedDir() && (inBoth || hostpath.Within(string(inner.Dir), path)) {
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
	planned := treePlan{Dir: safejson.Name(host), Repo: safejson.Name(tree.Repo)}
	if info, err := os.Stat(host); err == nil {
		planned.Mode = uint32(info.Mode().Perm())
	}
	if planned.scanResult, err = scanTree(tree, struct{}{}); err != nil {
		return planned, err
	}
	return planned, planned.fillACLIDs()
}

// apply removes the set once the host holds all of it.
func (s *keptSet) apply(force bool) error {
	if err := s.write(force); err != nil {
		return err
	}
	return s.remove()
}

// write checks every tree before it writes to any. Its error is a [*KeptError].
func (s *keptSet) write(force bool) error {
	err := s.withHostTrees(func(hosts []*hostTree) error {
		conflicts, err := checkAll(hosts)
		if err != nil {
			return err
		}
		if len(conflicts) > 0 && !force {
			return &KeptError{Conflicts: conflicts}
		}
		if err := s.markStarted(); err != nil {
			return textfile.Plain(err)
		}
		return gitguard.Around(s.repo(), s.events, func() error {
			for _, h := range hosts {
				if err := h.write(force); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err == nil {
		return nil
	}
	kept, isKept := errors.AsType[*KeptError](err)
	if !isKept {
		kept = &KeptError{Err: err}
	}
	if blocked, found := errors.AsType[*blockedError](err); found {
		kept.Conflicts = []string{blocked.stepPath}
	}
	kept.ID, kept.Selection, kept.Partly = s.id, s.selection, s.started()
	return kept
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
