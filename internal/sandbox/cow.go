package sandbox

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
)

// maxListed is how many changes go to stderr. The result has all.
const maxListed = 1000

// prepareChanges comes before the sandbox first sees its --cow shares.
func (s *sandbox) prepareChanges() (err error) {
	if len(s.policy.Cow) == 0 {
		return nil
	}
	for _, dir := range s.lowers() {
		if line := changes.Unfinished(dir); line != "" {
			s.say.Emit(event.Line(line))
		}
	}
	s.cowSince = changes.Now()
	if s.policy.Apply == policy.ApplySuccess || s.policy.Apply == policy.ApplyAlways {
		if err = changes.Prepare(); err == nil {
			s.cowBaselines, err = s.takeBaselines()
		}
	}
	return err
}

// settleChanges lists what the command changed in its --cow shares, and applies that if the policy says so.
func (s *sandbox) settleChanges(store string) error {
	var trees []changes.Tree
	var notices []string
	for _, layer := range s.layers() {
		if layer.Host == "" {
			continue
		}
		tree := layer.Tree(store, nil, s.cowSince)
		tree.Baseline, tree.BaselineFile = s.cowBaselines[layer.Host], ""
		trees = append(trees, tree)
		// The listing gives the notices, since nothing is applied if a spared path was the only change.
		tree.Say = func(e event.Event) { notices = append(notices, e.Message()) }
		listed, err := changes.List(tree)
		if err != nil {
			return err
		}
		s.result.Changes = append(s.result.Changes, listed...)
	}
	outcome := "not applied; --apply success or --apply always writes them"
	switch {
	case s.policy.Apply == policy.ApplyAlways, s.policy.Apply == policy.ApplySuccess && s.result.ExitCode == 0:
		if len(s.result.Changes) > 0 {
			if _, err := changes.Apply(trees); err != nil {
				return err
			}
			s.result.Applied, outcome = true, "applied"
		}
		for _, line := range notices {
			s.say.Emit(event.Line(line))
		}
	case s.policy.Apply == policy.ApplySuccess:
		outcome = "not applied, since the command failed"
	}
	dir := ""
	for i, change := range s.result.Changes {
		if i == maxListed {
			s.say.Emit(event.Line(fmt.Sprintf("and %d more; --result lists all", len(s.result.Changes)-i)))
			break
		}
		if change.Dir != dir {
			dir = change.Dir
			s.say.Emit(event.Line("changes in " + dir + " (" + outcome + "):"))
		}
		s.say.Emit(event.Line(change.String()))
	}
	return nil
}
