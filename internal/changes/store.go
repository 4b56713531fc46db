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

	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	storeName = "changes"
	// A set exists from when it has this file until it loses it.
	planName = "plan.json"
	// A set has this file once the host may hold part of it.
	startedName = "started"
	// This file tells which sandbox a set is from.
	originName = "origin"
	idLength   = 8
)

// set is the changes of one apply, in a directory of the store.
type set struct {
	id, path string
	plan
}

// Prepare makes the place where [Apply] keeps changes, so that a run can be refused before it has any to lose.
func Prepare() error {
	_, err := datadir.Make(storeName)
	return err
}

// lockStore shuts out other applies, and clears what a killed one had half stored. Closing the store unlocks it.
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
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(store.Fd()), how)
	}
	if err != nil {
		store.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	ids, _ := store.Readdirnames(-1)
	for _, id := range ids {
		if _, err := os.Lstat(filepath.Join(path, id, planName)); isID(id) && errors.Is(err, fs.ErrNotExist) {
			_ = os.RemoveAll(filepath.Join(path, id))
		}
	}
	return store, nil
}

func isID(id string) bool { return len(id) == idLength && strings.Trim(id, "0123456789abcdef") == "" }

func load(id string) (*set, error) {
	s := &set{id: id, path: filepath.Join(datadir.Data(), storeName, id)}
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
		return nil, fmt.Errorf("the kept changes in %s: %w", s.path, cause(err))
	}
	return s, nil
}

func (s *set) file(name string) string { return filepath.Join(s.path, name) }

func (s *set) content(st step) (*os.File, error) {
	file, err := os.Open(s.file(strconv.Itoa(st.Content)))
	if err != nil {
		return nil, textfile.Plain(err)
	}
	if info, err := file.Stat(); err != nil || info.Size() != st.New.Size {
		file.Close()
		return nil, fmt.Errorf("its kept content, %s, is damaged", file.Name())
	}
	return file, nil
}

func (s *set) started() bool {
	_, err := os.Lstat(s.file(startedName))
	return err == nil
}

func (s *set) remove() error {
	if err := os.Remove(s.file(planName)); err != nil {
		return textfile.Plain(err)
	}
	return textfile.Plain(os.RemoveAll(s.path))
}

// originOf names one state of a sandbox's trees, from its start or last apply to its next apply or rollback.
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

func setsFrom(store *os.File, origin string) (sets []*set) {
	entries, _ := os.ReadDir(store.Name())
	for _, entry := range entries {
		if text, _ := os.ReadFile(filepath.Join(store.Name(), entry.Name(), originName)); origin != "" && string(text) == origin {
			if s, err := load(entry.Name()); err == nil {
				sets = append(sets, s)
			}
		}
	}
	return sets
}
