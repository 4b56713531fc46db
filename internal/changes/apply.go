package changes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// KeptError says that changes were not applied, or not all, and are kept.
type KeptError struct {
	ID string
	// Conflicts are the absolute paths that the host changed too.
	Conflicts []string
	// Err, if set, is a cause that force does not overcome.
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
		nameSome(e.Conflicts), outcome, e.ID)
}

// Apply writes each tree's changes to its one lower directory, and returns them, with an error too. If it
// cannot, or is killed, they are kept for `lockrun changes`, and the error, a [*KeptError], says how to go on.
func Apply(trees []Tree) ([]Change, error) { return apply(trees, false) }

// Overwrite is [Apply] that lets the sandbox's side win every conflict.
func Overwrite(trees []Tree) ([]Change, error) { return apply(trees, true) }

func apply(trees []Tree, force bool) ([]Change, error) {
	store, err := lockStore(true)
	if err != nil {
		return nil, fmt.Errorf("nothing was applied: %w", err)
	}
	defer store.Close()
	// A box that applies again finishes the apply that was cut short, and replaces one that never began.
	origin, list := originOf(trees), []Change{}
	var replaced []*set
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
	found := make([]findings, len(trees))
	for i, tree := range trees {
		planned, err := planTree(tree)
		if err != nil {
			return list, err
		}
		found[i] = planned.findings
		if len(planned.Steps) > 0 {
			p.Trees, changed = append(p.Trees, planned), append(changed, tree)
		}
	}
	list = append(list, p.changes()...)
	if err := p.checkOverlap(); err != nil {
		return list, err
	}
	var s *set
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
		tree.tell(found[i])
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
			through := map[string]bool{}
			for _, s := range inner.Steps {
				through[join(string(inner.Dir), s.path())] = s.onlyLeadsOn()
			}
			for _, s := range outer.Steps {
				path := join(string(outer.Dir), s.path())
				leadsOn, shared := through[path]
				if shared && !leadsOn || !s.onlyLeadsOn() && (shared || within(string(inner.Dir), path)) {
					return fmt.Errorf("nothing was applied: %s was changed through two --cow shares; undo the change in one of them", abridge(path))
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
	planned := treePlan{Dir: textfile.Name(host)}
	if info, err := os.Stat(host); err == nil {
		planned.Mode = uint32(info.Mode().Perm())
	}
	if planned.findings, err = scanTree(tree, struct{}{}); err != nil {
		return planned, err
	}
	return planned, planned.matchACLs()
}

// apply checks every tree before it writes to any, and removes the set once the host holds all of it.
func (s *set) apply(force bool) error {
	err := s.withTargets(func(targets []*target) error {
		conflicts, err := checkAll(targets)
		if err != nil {
			return err
		}
		if len(conflicts) > 0 && !force {
			return &KeptError{ID: s.id, Conflicts: conflicts, Partly: s.started()}
		}
		if err := os.WriteFile(s.file(startedName), nil, 0o600); err != nil {
			return textfile.Plain(err)
		}
		for _, t := range targets {
			if err := t.write(force); err != nil {
				return err
			}
		}
		return nil
	})
	if _, kept := errors.AsType[*KeptError](err); kept {
		return err
	} else if blocked, found := errors.AsType[*blockedError](err); found {
		return &KeptError{ID: s.id, Conflicts: []string{blocked.path}, Err: err, Partly: s.started()}
	} else if err != nil {
		return &KeptError{ID: s.id, Err: err, Partly: s.started()}
	}
	return s.remove()
}

func (s *set) withTargets(work func([]*target) error) error {
	var targets []*target
	for _, tree := range s.Trees {
		t, err := openTarget(s, tree)
		if err != nil {
			return err
		}
		defer t.host.close()
		targets = append(targets, t)
	}
	return work(targets)
}

func checkAll(targets []*target) (conflicts []string, err error) {
	for _, t := range targets {
		found, err := t.check()
		if err != nil {
			return nil, err
		}
		conflicts = append(conflicts, found...)
	}
	return conflicts, nil
}
