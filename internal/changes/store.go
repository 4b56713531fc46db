package changes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/datadir"
	"github.com/lockrun/lockrun/internal/textfile"
)

const (
	storeName = "changes"
	// A set exists from when it has this file until it loses it.
	planName = "plan.json"
	// A set has this file once the host may hold part of it.
	startedName = "started"
	idLength    = 8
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

// lockStore waits until no other apply is under way, and clears what a killed one had half stored.
// Closing the store unlocks it.
func lockStore() (*os.File, error) {
	path, err := datadir.Make(storeName)
	if err != nil {
		return nil, err
	}
	store, err := os.Open(path)
	if err != nil {
		return nil, textfile.Plain(err)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(store.Fd()), unix.LOCK_EX)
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

// keep stores a plan with the content that it takes from each tree.
func keep(store *os.File, p plan, trees []Tree) (s *set, err error) {
	s = &set{plan: p}
	for err = fs.ErrExist; errors.Is(err, fs.ErrExist); {
		s.id = fmt.Sprintf("%0*x", idLength, rand.Uint32())
		s.path = filepath.Join(store.Name(), s.id)
		err = os.Mkdir(s.path, 0o700)
	}
	if err != nil {
		return nil, err
	}
	if err = s.fill(trees); err == nil {
		err = store.Sync()
	}
	if err != nil {
		_ = os.RemoveAll(s.path)
		return nil, err
	}
	return s, nil
}

type contentRequest struct {
	Path    textfile.Name
	Size    int64
	Content int
}

func (s *set) fill(trees []Tree) error {
	home, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer home.Close()
	count := 0
	for i, tree := range s.Trees {
		var wanted []contentRequest
		numbers := map[[2]int64]int{}
		for j, st := range tree.Steps {
			if !st.New.isFile() {
				continue
			}
			file := [2]int64{int64(j), 0}
			if st.New.Links > 1 {
				file = [2]int64{int64(st.New.Inode), st.New.Ctime}
			}
			if numbers[file] == 0 {
				count++
				numbers[file] = count
				wanted = append(wanted, contentRequest{st.Path, st.New.Size, count})
			}
			tree.Steps[j].Content = numbers[file]
		}
		if _, err := storeContent(trees[i], wanted, home); err != nil {
			return err
		}
	}
	draft, err := os.OpenFile(s.file(planName+".new"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(draft).Encode(s.plan), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), s.file(planName)); err != nil {
		return err
	}
	return home.Sync()
}

var storeContent = reader("changes-store", func(s *source, wanted []contentRequest, files []*os.File) (_ struct{}, err error) {
	home, err := openTop(files[0], 0)
	if err != nil {
		return struct{}{}, err
	}
	defer home.close()
	upper, done := cursorAt(s.upper)
	defer done()
	var flush flusher
	for i := 0; err == nil && i < len(wanted); i++ {
		err = at(string(wanted[i].Path), storeFile(home, upper, wanted[i], &flush))
	}
	return struct{}{}, errors.Join(err, flush.finish())
})

func storeFile(home *dir, upper *cursor, wanted contentRequest, flush *flusher) error {
	from, err := upper.open(string(wanted.Path))
	if err != nil {
		return err
	}
	defer from.Close()
	name := strconv.Itoa(wanted.Content)
	to, err := home.create(name)
	if errors.Is(err, unix.EEXIST) { // stored by the try with lesser rights, which flushed it
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(copyContent(to, from, wanted.Size), flush.add(int(to.Fd())), to.Close())
}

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
