package sandbox

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/review"
	"github.com/lockrun/lockrun/internal/sandbox/store"
)

// prepareChanges comes before the sandbox first sees its --cow shares.
func (r *singleRun) prepareChanges() (err error) {
	if len(r.Policy.Cow) == 0 {
		return nil
	}
	for _, dir := range r.Lowers() {
		changes.ReportUnfinished(dir, r.Events)
	}
	r.cowSince = changes.Now()
	if r.Policy.Apply != "" && r.Policy.Apply != policy.ApplyNever {
		if err = changes.Prepare(); err == nil {
			r.cowBaselines, err = store.TakeBaselines(r.Policy.Cow)
		}
	}
	return err
}

// finishChanges lists what the command changed in its --cow shares, and applies or keeps that if the policy says so.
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
		if tree.Events = r.reportIfDisabled; r.project.repo != nil {
			tree.Repo = r.project.repo.Top
		}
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
	case r.Policy.Apply == policy.ApplyAsk, r.Policy.Apply == policy.ApplyKeep:
		return r.keepChanges(trees, leftInPlace)
	case r.Policy.Apply == policy.ApplyAlways, r.Policy.Apply == policy.ApplySuccess && res.ExitCode == 0:
		if len(res.Changes) > 0 {
			if _, err := changes.Apply(trees); err != nil {
				if kept, found := errors.AsType[*changes.KeptError](err); found {
					res.Kept = kept.ID
				}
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
	review.List(res.Changes, outcome, "--result", r.Events)
	return nil
}

// reportIfDisabled passes on what an apply says of the repository. The paths that it leaves in place are known from the listing.
func (r *singleRun) reportIfDisabled(e event.Event) {
	if _, isKnown := e.(event.PathsLeftInPlace); !isKnown {
		r.execution.reportFindings([]event.Event{e}, nil)
	}
}

// keepChanges stores the changes and, under --apply ask, does with them what the user says. They are stored
// before the question, so that whatever ends lockrun meanwhile loses nothing.
func (r *singleRun) keepChanges(trees []changes.Tree, leftInPlace []event.Event) (err error) {
	res := &r.execution.result
	if len(res.Changes) == 0 {
		return nil
	}
	if res.Kept, err = changes.Keep(trees); res.Kept == "" {
		return err
	}
	question := review.Question{ID: res.Kept, Changes: res.Changes, Signals: r.signals, Events: r.Events}
	answer := review.Keep
	switch {
	case r.Policy.Apply == policy.ApplyKeep:
		question.Skip("")
	case res.Signal != nil && (*res.Signal == int(unix.SIGTERM) || *res.Signal == int(unix.SIGHUP)): // whoever sent it wants lockrun to end
		question.Skip("the command was terminated")
	default:
		answer = question.Ask()
	}
	switch answer {
	case review.Keep:
		return nil
	case review.Apply:
		_, err = changes.ApplyKept(res.Kept, false, r.Events)
	case review.Discard:
		err, leftInPlace = changes.Discard(res.Kept), nil
	}
	if err != nil {
		return err
	}
	res.Kept, res.Applied = "", answer == review.Apply
	for _, e := range append(leftInPlace, event.ChangesAnswered{Applied: res.Applied}) {
		r.Events.Emit(e)
	}
	return nil
}
