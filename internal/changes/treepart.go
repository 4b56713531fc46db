package changes

import "fmt"

// ApplyPart is [Apply] for a selection, or with force [Overwrite]. It returns the selected changes, and the number of
// the others. If there are any, the trees go on to hold them, and each tree's BaselineFile records what was applied.
func ApplyPart(trees []Tree, selection Selection, force bool) (list []Change, left int, err error) {
	if selection.IsAll() {
		list, err = apply(trees, force)
		return list, 0, err
	}
	store, err := lockStore(true)
	if err != nil {
		return nil, 0, fmt.Errorf("nothing was applied: %w", err)
	}
	defer store.Close()
	replaced := setsFrom(store, originOf(trees))
	for _, earlier := range replaced {
		if earlier.started() { // finishing it could write what the selection leaves out
			return nil, 0, fmt.Errorf("nothing was applied: an earlier apply was cut short; first finish it with `lockrun changes apply %s`", earlier.id)
		}
	}
	part, rest, err := splitTrees(trees, selection)
	if err != nil {
		return nil, 0, err
	}
	var records []*partRecord
	for i, chosen := range part.Trees {
		if len(chosen.Steps) > 0 {
			records = append(records, beginRecord(trees[i], chosen, rest.Trees[i]))
		}
	}
	list, left = part.changes(), rest.count()
	if err := applyPlan(store, part, trees, replaced, force); err != nil || left == 0 {
		return list, left, err
	}
	for _, record := range records {
		if err := record.finish(); err != nil {
			return list, left, fmt.Errorf("the chosen changes were applied, but a later apply may take them for the host's: %w", err)
		}
	}
	return list, left, nil
}

// CheckSelection returns the error that [ApplyPart] would give for the selection itself.
func CheckSelection(trees []Tree, selection Selection) error {
	_, _, err := splitTrees(trees, selection)
	return err
}

// splitTrees returns two plans, each with an entry for every tree.
func splitTrees(trees []Tree, selection Selection) (part, rest plan, err error) {
	if part, err = planTrees(trees); err != nil {
		return part, rest, err
	}
	var shares []share
	for i, tree := range trees {
		shares = append(shares, share{string(part.Trees[i].Dir), tree.Dir})
	}
	resolved, err := selection.resolve(part.changes(), shares)
	rest.Trees = make([]treePlan, len(trees))
	for i := 0; err == nil && i < len(trees); i++ {
		part.Trees[i], rest.Trees[i], err = part.Trees[i].split(resolved)
	}
	return part, rest, err
}
