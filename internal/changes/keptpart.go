package changes

import (
	"os"
	"strconv"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// ApplyKeptPart is [ApplyKept] for a selection. The changes that it leaves out stay kept under the id, and it returns their number.
func ApplyKeptPart(id string, selection Selection, force bool, events event.Sink) (list []Change, left int, err error) {
	if selection.IsAll() {
		list, err = ApplyKept(id, force, events)
		return list, 0, err
	}
	err = withSet(id, func(s *keptSet) error {
		var shares []share
		for _, tree := range s.Trees {
			shares = append(shares, share{host: string(tree.Dir)})
		}
		resolved, err := selection.resolve(s.changes(), shares)
		if err != nil {
			return err
		}
		s.events = events
		part, rest := *s, *s
		part.Trees, rest.Trees, part.selection = nil, nil, resolved.options()
		for _, tree := range s.Trees {
			chosen, others, err := tree.split(resolved)
			if err != nil {
				return err
			}
			part.add(chosen)
			rest.add(others)
		}
		list, left = part.changes(), rest.count()
		return part.applyBefore(&rest, force)
	})
	return list, left, err
}

// applyBefore applies a part of a set, and then stores the rest in the set's place. Until then the set
// stays whole, so a kill loses nothing.
func (s *keptSet) applyBefore(rest *keptSet, force bool) error {
	if len(rest.Trees) == 0 {
		return s.apply(force)
	}
	before := make([]map[string]fstree.Entry, len(rest.Trees))
	for i, tree := range rest.Trees {
		before[i] = readHost(string(tree.Dir), linkedOnHost(tree.Steps))
	}
	if err := s.write(force); err != nil {
		return err
	}
	needed := map[int]bool{0: true}
	for i, tree := range rest.Trees {
		after := readHost(string(tree.Dir), linkedOnHost(tree.Steps))
		for j, st := range tree.Steps {
			if now := after[st.path()]; now.Exists() && isUnchanged(before[i][st.path()], st.Old) && differsOnlyInLinks(now, st.Old) {
				tree.Steps[j].Old = now
			}
			needed[st.Content] = true
		}
	}
	if s.unfinishedSelection() == s.selection { // otherwise another apply is still unfinished
		if err := os.Remove(s.file(startedName)); err != nil {
			return textfile.Plain(err)
		}
	}
	if err := rest.storePlan(); err != nil {
		return &KeptError{ID: s.id, Selection: s.selection, Err: textfile.Plain(err), Partly: true}
	}
	for _, tree := range s.Trees {
		for _, st := range tree.Steps {
			if !needed[st.Content] {
				_ = os.Remove(s.file(strconv.Itoa(st.Content))) // at worst it goes with the set
			}
		}
	}
	return nil
}
