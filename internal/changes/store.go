package changes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	storeName = "changes"
	// A set exists only while it has this file, which is written last and removed first.
	planName = "plan.json"
	// A set has this file once the host may hold part of it.
	startedName = "started"
	// This file tells which sandbox a set is from.
	originName = "origin"
	idLength   = 8
)

// keptSet is the changes of one apply. Each set is a directory in the store.
type keptSet struct {
	// events gets what an apply disables in a repository.
	events   event.Sink
	id, path string
	plan
	// selection is set if the plan is only a part of the stored one. It has the options that chose the part.
	selection string
}

// Prepare makes the place where [Apply] keeps changes, so that a run can be refused before it has any to lose.
func Prepare() error {
	_, err := datadir.Make(storeName)
	return err
}

// lockStore keeps other applies out, and removes the sets that a killed one left half stored. Closing the store unlocks it.
func lockStore(wait bool) (*os.File, error) {
	path, err := datadir.Make(storeName)
	if err != nil {
		return nil, err
	}
	store, err := os.Open(path)
	if err != nil {
		return nil, textfile.Plain(err)
	}
	how := unix.LOCK_EX
	if !wait {
		how |= unix.LOCK_NB
	}
	if err := fstree.Flock(store, how); err != nil {
		store.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	ids, _ := store.Readdirnames(-1)
	for _, id := range ids {
		if _, err := os.Lstat(filepath.Join(path, id, planName)); isID(id) && errors.Is(err, fs.ErrNotExist) {
			_ = fstree.Remove(filepath.Join(path, id))
		}
	}
	return store, nil
}

func isID(id string) bool { return len(id) == idLength && strings.Trim(id, "0123456789abcdef") == "" }

func loadSet(id string) (*keptSet, error) {
	s := &keptSet{id: id, path: filepath.Join(datadir.Data(), storeName, id)}
	err := fs.ErrNotExist
	if isID(id) && datadir.Data() != "" {
		var file *os.File
		if file, err = os.Open(s.file(planName)); err == nil {
			defer file.Close()
			s.plan, err = readPlan(file)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w with the id %q; see `lockrun changes ls`", ErrNotKept, id)
	} else if err != nil {
		return nil, fmt.Errorf("the kept changes in %s: %w", s.path, withoutFileName(err))
	}
	return s, nil
}

func (s *keptSet) file(name string) string { return filepath.Join(s.path, name) }

// openContent opens the kept content of a step's regular file.
func (s *keptSet) openContent(st step) (int, error) {
	path := s.file(strconv.Itoa(st.Content))
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fstree.ErrorAt(path, err)
	}
	if e, err := fstree.Lstat(fd, ""); err != nil || e.Size != st.New.Size {
		unix.Close(fd)
		return -1, fmt.Errorf("its kept content, %s, is damaged", path)
	}
	return fd, nil
}

func (s *keptSet) started() bool {
	_, err := os.Lstat(s.file(startedName))
	return err == nil
}

// markStarted records the selection that is being applied, unless another apply is unfinished.
func (s *keptSet) markStarted() error {
	if s.selection != "" && s.started() {
		return nil
	}
	return os.WriteFile(s.file(startedName), []byte(s.selection), 0o600)
}

// unfinishedSelection returns what markStarted recorded.
func (s *keptSet) unfinishedSelection() string {
	text, _ := os.ReadFile(s.file(startedName))
	return string(text)
}

func (s *keptSet) remove() error {
	if err := os.Remove(s.file(planName)); err != nil {
		return textfile.Plain(err)
	}
	return fstree.Remove(s.path)
}

// originOf returns a token by which a box recognises its own earlier sets. It changes when an apply finishes, and with a rollback.
func originOf(trees []Tree) (origin string) {
	for _, tree := range trees {
		var upper unix.Stat_t
		if tree.Since.IsZero() || unix.Stat(tree.Upper, &upper) != nil {
			return ""
		}
		origin += fmt.Sprintln(tree.Since.UnixNano(), upper.Ino)
	}
	return origin
}

func setsFrom(store *os.File, origin string) (sets []*keptSet) {
	entries, _ := os.ReadDir(store.Name())
	for _, entry := range entries {
		if text, _ := os.ReadFile(filepath.Join(store.Name(), entry.Name(), originName)); origin != "" && string(text) == origin {
			if s, err := loadSet(entry.Name()); err == nil {
				sets = append(sets, s)
			}
		}
	}
	return sets
}
