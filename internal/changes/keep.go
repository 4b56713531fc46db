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

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// keep stores a plan with the content that it takes from each tree.
func keep(store *os.File, p plan, trees []Tree, origin string) (s *set, err error) {
	s = &set{plan: p}
	for err = fs.ErrExist; errors.Is(err, fs.ErrExist); {
		s.id = fmt.Sprintf("%0*x", idLength, rand.Uint32())
		s.path = filepath.Join(store.Name(), s.id)
		err = os.Mkdir(s.path, 0o700)
	}
	if err != nil {
		return nil, err
	}
	if err = os.WriteFile(s.file(originName), []byte(origin), 0o600); err == nil {
		err = s.fill(trees)
	}
	if err == nil {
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
