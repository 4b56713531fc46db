package changes

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// ErrNotKept says that no changes are kept under an id.
var ErrNotKept = errors.New("there are no kept changes")

// Kept describes the changes that were stored and not yet applied.
type Kept struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// State is "kept", "started" if the host may hold part of the changes, or "unreadable" with an Error.
	State string   `json:"state"`
	Dirs  []string `json:"dirs"`
	Count int      `json:"count"`
	Error string   `json:"error,omitempty"`
}

// Details adds what `lockrun changes show` prints.
type Details struct {
	Kept
	Changes []Change `json:"changes"`
	// Conflicts are the absolute paths that would stop an apply now. Any other cause is in Error.
	Conflicts []string `json:"conflicts"`
}

func (s *keptSet) summary() Kept {
	kept := Kept{ID: s.id, Created: s.Created, State: "kept", Dirs: []string{}, Count: s.count()}
	if s.started() {
		kept.State = "started"
	}
	for _, tree := range s.Trees {
		kept.Dirs = append(kept.Dirs, string(tree.Dir))
	}
	return kept
}

// LeftInPlace returns an [event.PathsLeftInPlace] for each directory in which applying kept changes will leave such paths.
func LeftInPlace(id string) (events []event.Event) {
	s, err := loadSet(id)
	if err != nil {
		return nil
	}
	for _, tree := range s.Trees {
		tree.reportLeftInPlace(string(tree.Dir), func(e event.Event) { events = append(events, e) })
	}
	return events
}

// ListKept returns all kept changes, the oldest first.
func ListKept() ([]Kept, error) {
	list := []Kept{}
	if datadir.Data() == "" {
		return list, nil
	}
	entries, err := os.ReadDir(filepath.Join(datadir.Data(), storeName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, textfile.Plain(err)
	}
	for _, entry := range entries {
		switch s, err := loadSet(entry.Name()); {
		case err == nil:
			list = append(list, s.summary())
		case errors.Is(err, ErrNotKept):
			if store, err := lockStore(false); err == nil { // locking removes a half-stored set, unless an apply is still storing it
				store.Close()
			}
		default:
			list = append(list, Kept{ID: entry.Name(), State: "unreadable", Dirs: []string{}, Error: err.Error()})
		}
	}
	slices.SortStableFunc(list, func(a, b Kept) int { return a.Created.Compare(b.Created) })
	return list, nil
}

// ReportUnfinished emits an [event.UnfinishedApply] if an apply to this directory was interrupted.
func ReportUnfinished(dir string, events event.Sink) {
	if datadir.Data() == "" {
		return
	}
	entries, _ := os.ReadDir(filepath.Join(datadir.Data(), storeName))
	if len(entries) == 0 {
		return
	}
	store, err := lockStore(false)
	if err != nil { // the apply may still be running
		return
	}
	defer store.Close()
	for _, entry := range entries {
		if s := (keptSet{path: filepath.Join(store.Name(), entry.Name())}); !s.started() {
			continue
		}
		if s, err := loadSet(entry.Name()); err == nil && slices.Contains(s.summary().Dirs, dir) {
			events.Emit(event.UnfinishedApply{Dir: dir, ID: s.id, Selection: s.unfinishedSelection()})
			return
		}
	}
}

// withSet does work on kept changes while no other apply runs.
func withSet(id string, work func(*keptSet) error) error {
	store, err := lockStore(true)
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := loadSet(id)
	if err != nil {
		return err
	}
	return work(s)
}

// ShowKept returns kept changes, checked against the host as it is now.
func ShowKept(id string) (details Details, err error) {
	err = withSet(id, func(s *keptSet) error {
		details = Details{Kept: s.summary(), Changes: s.changes(), Conflicts: []string{}}
		if err := s.withHostTrees(func(hosts []*hostTree) error {
			conflicts, err := checkAll(hosts)
			details.Conflicts = append(details.Conflicts, conflicts...)
			return err
		}); err != nil {
			details.Error = err.Error()
		}
		return nil
	})
	return details, err
}

// PatchKept writes, as [Patch] does, the difference from the host as it is now to kept changes.
// It takes no lock, since a pager may block it for long.
func PatchKept(out io.Writer, id string) error { return PatchKeptPaths(out, id, nil) }

// PatchKeptPaths is [PatchKept] for the paths that wanted accepts, or for all if that is nil.
func PatchKeptPaths(out io.Writer, id string, wanted func(dir, path string) bool) error {
	s, err := loadSet(id)
	if err != nil {
		return err
	}
	for _, tree := range s.Trees {
		if wanted != nil {
			tree.Steps = slices.DeleteFunc(tree.Steps, func(st step) bool { return !wanted(string(tree.Dir), st.path()) })
		}
		if len(s.Trees) > 1 {
			fmt.Fprintf(out, "# in %s\n", gitQuote(string(tree.Dir)))
		}
		if err := s.patch(out, tree); err != nil {
			return fmt.Errorf("compare with %s: %w", tree.Dir, err)
		}
	}
	return nil
}

func (s *keptSet) patch(out io.Writer, tree treePlan) error {
	top, err := asTop(openShare(string(tree.Dir)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer func() { _ = top.Close() }()
	host := fstree.NewCursor(top)
	defer host.Close()
	for i, st := range tree.Steps {
		var now fstree.Entry
		if top != nil {
			if _, _, now, err = host.Lstat(st.path()); err != nil {
				return fstree.ErrorAt(st.path(), err)
			}
		}
		if !st.isUnchangedDir() || !now.IsDir() {
			tree.Steps[i].Old = now
		}
	}
	p := patcher{
		openOld: func(st step) (int, error) { return host.OpenFile(st.path()) },
		openNew: s.openContent,
	}
	return p.write(EscapeForTerminal(out), tree.Steps)
}

// ApplyKept applies kept changes, or what is left of them, and returns them. With force, they win every conflict.
func ApplyKept(id string, force bool, events event.Sink) (list []Change, err error) {
	err = withSet(id, func(s *keptSet) error {
		list, s.events = s.changes(), events
		return s.apply(force)
	})
	return list, err
}

// Discard deletes kept changes, even unreadable ones. Any part that was already applied stays.
func Discard(id string) error {
	store, err := lockStore(true)
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := loadSet(id)
	if errors.Is(err, ErrNotKept) {
		return err
	} else if err != nil {
		s = &keptSet{id: id, path: filepath.Join(store.Name(), id)}
	}
	for _, tree := range s.Trees {
		if h, err := openHostTree(s, tree); err == nil { // a directory that has gone needs no tidying
			err = errors.Join(h.removeTemporaries(), h.finishDirs(false), h.syncer.Finish())
			if h.close(); err != nil && s.started() {
				return err
			}
		}
	}
	return s.remove()
}
