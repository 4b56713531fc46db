package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	lockrun "github.com/lockrun/lockrun/clients/go"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// maxSnapshots bounds what a model can store on the host's disk, since --disk does not count snapshots.
const maxSnapshots = 32

type diffArgs struct {
	Path  string `json:"path,omitempty" jsonschema:"only the changes beneath this directory"`
	Patch bool   `json:"patch,omitempty" jsonschema:"show a unified diff of the content"`
}

func (s *session) diff(ctx context.Context, r *reply, args diffArgs) error {
	dir := cmp.Or(args.Path, "/")
	if !path.IsAbs(dir) {
		dir = path.Join(r.policy.workdir, dir)
	}
	if !args.Patch {
		changes, err := s.box.Diff(ctx, dir)
		if err == nil {
			r.addChanges(changes)
		}
		return err
	}
	patch := &headWriter{limit: r.policy.maxText}
	err := s.box.Patch(ctx, dir, patch)
	if r.add(string(patch.data)); errors.Is(err, errFull) {
		r.note("the rest of the patch is left out; give a path to see a part of it")
		return nil
	}
	return err
}

func (r *reply) addChanges(changes []lockrun.Change) {
	if len(changes) == 0 {
		r.note("there are no changes")
	}
	addLines(r, changes, func(change lockrun.Change) string {
		return strings.ToUpper(change.Kind[:1]) + " " + display.QuotePath(change.Path)
	})
}

type snapshotArgs struct {
	Tag    string `json:"tag,omitempty" jsonschema:"a name for it, which replaces any snapshot with that name; by default a new number"`
	Delete bool   `json:"delete,omitempty" jsonschema:"delete the snapshot with that tag instead"`
}

func (s *session) snapshot(ctx context.Context, r *reply, args snapshotArgs) error {
	s.snapshots.Lock()
	defer s.snapshots.Unlock()
	if args.Delete {
		err := s.box.DeleteSnapshot(ctx, args.Tag)
		if err == nil {
			r.add("deleted the snapshot " + args.Tag)
		}
		return err
	}
	tags, err := s.box.Snapshots(ctx)
	if err != nil {
		return err
	}
	tag := cmp.Or(args.Tag, nextNumber(tags))
	if len(tags) >= maxSnapshots && !slices.Contains(tags, tag) {
		return fmt.Errorf("there are %d snapshots, which is the limit; delete or replace one of: %s", len(tags), strings.Join(tags, " "))
	}
	if err := s.box.Snapshot(ctx, tag); err != nil {
		return err
	}
	s.lastTag = tag
	r.add("saved the snapshot " + tag)
	return nil
}

// nextNumber returns a number that is not among the tags.
func nextNumber(tags []string) string {
	number := len(tags) + 1
	for slices.Contains(tags, strconv.Itoa(number)) {
		number++
	}
	return strconv.Itoa(number)
}

type rollbackArgs struct {
	Tag     string `json:"tag,omitempty" jsonschema:"the snapshot; by default the last one that you used or, if there are none, the files that the sandbox began with"`
	ToStart bool   `json:"to_start,omitempty" jsonschema:"return to the files that the sandbox began with"`
}

func (s *session) rollback(ctx context.Context, r *reply, args rollbackArgs) error {
	s.snapshots.Lock()
	defer s.snapshots.Unlock()
	tags, err := s.box.Snapshots(ctx)
	if err != nil {
		return err
	}
	tag := cmp.Or(args.Tag, s.lastTag)
	switch {
	case args.ToStart && args.Tag != "":
		return errors.New("give either tag or to_start")
	case args.ToStart || tag == "" && len(tags) == 0:
		tag = ""
	case !slices.Contains(tags, tag):
		return fmt.Errorf("there is no snapshot %q; set to_start, or give one of these tags: %s", tag, cmp.Or(strings.Join(tags, " "), "(none)"))
	}
	if err := s.box.Rollback(ctx, tag); err != nil {
		return err
	}
	if tag == "" {
		r.add("the files are as the sandbox began")
	} else {
		s.lastTag = tag
		r.add("the files are as in the snapshot " + tag)
	}
	return nil
}

type applyArgs struct {
	Only []string `json:"only,omitempty" jsonschema:"write only the changes at or beneath these paths, as diff lists them"`
}

func (s *session) apply(ctx context.Context, r *reply, args applyArgs) error {
	changes, err := s.box.Apply(ctx, &lockrun.ApplyOptions{Only: args.Only})
	if err == nil {
		r.addChanges(changes)
	}
	return err
}
