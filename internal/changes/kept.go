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

	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// ErrNotKept says that no changes are kept under an id.
var ErrNotKept = errors.New("there are no kept changes")

// Kept describes the changes of an apply that did not finish.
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
	// Conflicts are the absolute paths that would stop an apply now. Error is anything else that would.
	Conflicts []string `json:"conflicts"`
}

func (s *set) summary() Kept {
	kept := Kept{ID: s.id, Created: s.Created, State: "kept", Dirs: []string{}, Count: len(s.changes())}
	if s.started() {
		kept.State = "started"
	}
	for _, tree := range s.Trees {
		kept.Dirs = append(kept.Dirs, string(tree.Dir))
	}
	return kept
}

// Notices returns lines about the host's files that kept changes leave in a directory which the sandbox removed.
func Notices(id string) (lines []string) {
	s, err := load(id)
	if err != nil {
		return nil
	}
	for _, tree := range s.Trees {
		if line := tree.notice(string(tree.Dir)); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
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
		switch s, err := load(entry.Name()); {
		case err == nil:
			list = append(list, s.summary())
		case errors.Is(err, ErrNotKept):
			if store, err := lockStore(false); err == nil { // which clears it, unless it is being filled
				store.Close()
			}
		default:
			list = append(list, Kept{ID: entry.Name(), State: "unreadable", Dirs: []string{}, Error: err.Error()})
		}
	}
	slices.SortStableFunc(list, func(a, b Kept) int { return a.Created.Compare(b.Created) })
	return list, nil
}

// Unfinished returns a line for the user if an apply to this directory was cut short, and otherwise "".
func Unfinished(dir string) string {
	if datadir.Data() == "" {
		return ""
	}
	entries, _ := os.ReadDir(filepath.Join(datadir.Data(), storeName))
	if len(entries) == 0 {
		return ""
	}
	store, err := lockStore(false)
	if err != nil { // the apply may still be running
		return ""
	}
	defer store.Close()
	for _, entry := range entries {
		if s := (set{path: filepath.Join(store.Name(), entry.Name())}); !s.started() {
			continue
		}
		if s, err := load(entry.Name()); err == nil && slices.Contains(s.summary().Dirs, dir) {
			return fmt.Sprintf("an earlier apply to %s was cut short: finish it with `lockrun changes apply %s`", dir, s.id)
		}
	}
	return ""
}

// withSet does work on kept changes while no other apply runs.
func withSet(id string, work func(*set) error) error {
	store, err := lockStore(true)
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := load(id)
	if err != nil {
		return err
	}
	return work(s)
}

// ShowKept returns kept changes, checked against the host as it is now.
func ShowKept(id string) (details Details, err error) {
	err = withSet(id, func(s *set) error {
		details = Details{Kept: s.summary(), Changes: s.changes(), Conflicts: []string{}}
		if err := s.withTargets(func(targets []*target) error {
			conflicts, err := checkAll(targets)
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
// It takes no lock, since a pager may hold it up.
func PatchKept(out io.Writer, id string) error {
	s, err := load(id)
	if err != nil {
		return err
	}
	for _, tree := range s.Trees {
		if len(s.Trees) > 1 {
			fmt.Fprintf(out, "# in %s\n", gitQuote(string(tree.Dir)))
		}
		if err := s.patch(out, tree); err != nil {
			return fmt.Errorf("compare with %s: %w", tree.Dir, err)
		}
	}
	return nil
}

func (s *set) patch(out io.Writer, tree treePlan) error {
	top, err := openTree(openShared, string(tree.Dir), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	host := &cursor{here: top}
	defer host.close()
	for i, st := range tree.Steps {
		var now node
		if top != nil {
			if _, _, now, err = host.look(st.path()); err != nil {
				return at(st.path(), err)
			}
		}
		if !st.onlyLeadsOn() || !now.isDir() {
			tree.Steps[i].Old = now
		}
	}
	p := patcher{
		openOld: func(st step) (*os.File, error) { return host.open(st.path()) },
		openNew: s.content,
	}
	return p.write(EscapeForTerminal(out), tree.Steps)
}

// ApplyKept applies kept changes, or what is left of them, and returns them. With force, they win every conflict.
func ApplyKept(id string, force bool) (list []Change, err error) {
	err = withSet(id, func(s *set) error {
		list = s.changes()
		return s.apply(force)
	})
	return list, err
}

// Discard forgets kept changes, even unreadable ones. What the host already has of them stays.
func Discard(id string) error {
	store, err := lockStore(true)
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := load(id)
	if errors.Is(err, ErrNotKept) {
		return err
	} else if err != nil {
		s = &set{id: id, path: filepath.Join(store.Name(), id)}
	}
	for _, tree := range s.Trees {
		if t, err := openTarget(s, tree); err == nil { // a directory that has gone needs no tidying
			err = errors.Join(t.removeTemporaries(), t.settleDirectories(false), t.flush.finish())
			if t.host.close(); err != nil && s.started() {
				return err
			}
		}
	}
	return s.remove()
}
