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
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// maxSnapshots bounds what a model can store on the host's disk, since --disk does not count snapshots.
const maxSnapshots = 32

type diffArgs struct {
	Path  string `json:"path,omitempty" jsonschema:"only the changes at or beneath this path; by default the list has all, and a patch has those in the working directory"`
	Patch bool   `json:"patch,omitempty" jsonschema:"show a unified diff of the content"`
}

func (s *session) diff(ctx context.Context, r *reply, args diffArgs) error {
	if args.Path == "~" || strings.HasPrefix(args.Path, "~/") { // the file tools take these, so "no changes" would mislead
		return errors.New("diff does not take ~; give an absolute path")
	}
	if shares := r.policy.describeWritableShares(); shares != "" {
		defer r.note("%s", strings.TrimSpace(shares))
	}
	dir := r.policy.absolute(args.Path)
	if args.Patch {
		return s.addPatch(ctx, r, dir)
	}
	if args.Path == "" {
		dir = "/"
	}
	changes, err := s.box.Diff(ctx, dir)
	if err != nil {
		return err
	}
	// Caches in HOME must not push the work out of a list that is too long.
	var work, others []lockrun.Change
	for _, change := range changes {
		if change.Dir != "" || hostpath.Within(change.Path, r.policy.workdir) {
			work = append(work, change)
		} else {
			others = append(others, change)
		}
	}
	r.addChanges(append(work, others...))
	return nil
}

func (s *session) addPatch(ctx context.Context, r *reply, dir string) error {
	patch := &headWriter{limit: r.policy.maxText}
	err := s.box.Patch(ctx, dir, patch)
	switch r.add(string(patch.data)); {
	case errors.Is(err, errFull):
		r.note("the rest of the patch is left out; give a path to see a part of it")
	case err != nil:
		return err
	case len(patch.data) == 0:
		r.note("there are no changes in %s", display.QuotePath(dir))
	}
	return nil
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
		_, err := s.runDetached(task{Verb: verbDeleteSnapshot, Tag: args.Tag})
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
	if _, err := s.runDetached(task{Verb: verbSnapshot, Tag: tag}); err != nil {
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
	if _, err := s.runDetached(task{Verb: verbRollback, Tag: tag}); err != nil {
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

func (s *session) apply(_ context.Context, r *reply, args applyArgs) error {
	if args.Only != nil && len(args.Only) == 0 {
		return errors.New("the list in only is empty; leave it out to apply every change")
	}
	changes, err := s.runDetached(task{Verb: verbApply, Only: args.Only})
	if err != nil {
		return err
	}
	for i, change := range changes {
		changes[i].Path = path.Join(change.Dir, change.Path)
	}
	r.addChanges(changes)
	return nil
}
