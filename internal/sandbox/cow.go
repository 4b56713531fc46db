package sandbox

import (
	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/store"
)

// maxListed is how many changes go to stderr. The result has all.
const maxListed = 1000

// prepareChanges comes before the sandbox first sees its --cow shares.
func (r *singleRun) prepareChanges() (err error) {
	if len(r.Policy.Cow) == 0 {
		return nil
	}
	for _, dir := range r.Lowers() {
		changes.ReportUnfinished(dir, r.Events)
	}
	r.cowSince = changes.Now()
	if r.Policy.Apply == policy.ApplySuccess || r.Policy.Apply == policy.ApplyAlways {
		if err = changes.Prepare(); err == nil {
			r.cowBaselines, err = store.TakeBaselines(r.Policy.Cow)
		}
	}
	return err
}

// finishChanges lists what the command changed in its --cow shares, and applies that if the policy says so.
func (r *singleRun) finishChanges() error {
	if len(r.Policy.Cow) == 0 {
		return nil
	}
	res := &r.execution.result
	var trees []changes.Tree
	var leftInPlace []event.Event
	for _, layer := range r.isolation.Layers() {
		if layer.Host == "" {
			continue
		}
		tree := layer.Tree(r.isolation.StorePath(), nil, r.cowSince)
		tree.Baseline, tree.BaselineFile = r.cowBaselines[layer.Host], ""
		trees = append(trees, tree)
		// These come from the listing, since nothing is applied if a path that is left in place was the only change.
		tree.Events = func(e event.Event) { leftInPlace = append(leftInPlace, e) }
		listed, err := changes.List(tree)
		if err != nil {
			return err
		}
		res.Changes = append(res.Changes, listed...)
	}
	outcome := event.CowNotAskedToApply
	switch {
	case r.Policy.Apply == policy.ApplyAlways, r.Policy.Apply == policy.ApplySuccess && res.ExitCode == 0:
		if len(res.Changes) > 0 {
			if _, err := changes.Apply(trees); err != nil {
				return err
			}
			res.Applied, outcome = true, event.CowApplied
		}
		for _, e := range leftInPlace {
			r.Events.Emit(e)
		}
	case r.Policy.Apply == policy.ApplySuccess:
		outcome = event.CowNotAppliedAfterFailure
	}
	listChanges(res.Changes, outcome, r.Events)
	return nil
}

func listChanges(list []changes.Change, outcome event.CowOutcome, events event.Sink) {
	for i, change := range list {
		if i == maxListed {
			events.Emit(event.CowChangesOmitted{Count: len(list) - i})
			return
		}
		if i == 0 || change.Dir != list[i-1].Dir {
			events.Emit(event.CowChangesFollow{Dir: change.Dir, Outcome: outcome})
		}
		events.Emit(event.CowChangeListed{Change: change})
	}
}
