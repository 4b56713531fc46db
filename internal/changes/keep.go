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

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// keep stores a plan, with the new content from each tree, as a new set. All of it is on disk when keep returns.
func keep(store *os.File, p plan, trees []Tree, origin string) (s *keptSet, err error) {
	s = &keptSet{plan: p}
	for err = fs.ErrExist; errors.Is(err, fs.ErrExist); {
		s.id = fmt.Sprintf("%0*x", idLength, rand.Uint32())
		s.path = filepath.Join(store.Name(), s.id)
		err = os.Mkdir(s.path, 0o700)
	}
	if err != nil {
		return nil, err
	}
	if err = os.WriteFile(s.file(originName), []byte(origin), 0o600); err == nil {
		err = s.storeContentAndPlan(trees)
	}
	if err == nil {
		err = store.Sync()
	}
	if err != nil {
		_ = fstree.Remove(s.path)
		return nil, err
	}
	return s, nil
}

// fileToStore names a file of the sandbox's, and the number under which its content is kept.
type fileToStore struct {
	// Upper is the index of the layer that holds it.
	Upper   int
	Path    safejson.Name
	Size    int64
	Content int
}

func (s *keptSet) storeContentAndPlan(trees []Tree) error {
	setDir, err := openOwn(s.path)
	if err != nil {
		return err
	}
	defer setDir.Close()
	stored := 0
	for i, tree := range s.Trees {
		files := numberContent(tree.Steps, stored)
		if _, err := storeContent(trees[i], files, setDir); err != nil {
			return err
		}
		stored += len(files)
	}
	return s.storePlan()
}

func (s *keptSet) storePlan() error {
	text, err := json.Marshal(s.plan)
	if err != nil {
		return err
	}
	return fstree.WriteFile(s.file(planName), append(text, '\n'), fstree.WriteOptions{Mode: 0o600, Durability: fstree.SyncAll})
}

// numberContent sets the steps' Content, counting on from last. The hard links to a file share one number.
func numberContent(steps []step, last int) (files []fileToStore) {
	// A step that came from another process has no device number, so the ctime helps to tell files apart.
	type linkedFile struct {
		inode uint64
		ctime fstree.Time
	}
	numbers := map[linkedFile]int{}
	for i, st := range steps {
		if steps[i].Upper = 0; !st.New.IsRegular() {
			continue
		}
		key := linkedFile{st.New.Inode, st.New.Ctime}
		if st.New.Links > 1 && numbers[key] != 0 {
			steps[i].Content = numbers[key]
			continue
		}
		last++
		steps[i].Content, files = last, append(files, fileToStore{Path: st.Path, Upper: st.Upper, Size: st.New.Size, Content: last})
		if st.New.Links > 1 {
			numbers[key] = last
		}
	}
	return files
}

var storeContent = jobAsCallerFirst("changes-store", func(t *openTree, wanted []fileToStore, files []*os.File) (_ struct{}, err error) {
	s := contentStorer{uppers: cursorsIn(t.uppers)}
	defer s.uppers.close()
	if s.setDir, err = fstree.DirFromFD(int(files[0].Fd()), fstree.Options{}); err != nil {
		return struct{}{}, err
	}
	defer func() { _ = s.setDir.Close() }()
	for i := 0; err == nil && i < len(wanted); i++ {
		err = fstree.ErrorAt(string(wanted[i].Path), s.store(wanted[i]))
	}
	return struct{}{}, errors.Join(err, s.syncer.Finish())
})

type contentStorer struct {
	uppers cursors
	setDir *fstree.Dir
	copier fstree.Copier
	syncer fstree.Syncer
}

func (s *contentStorer) store(file fileToStore) error {
	from, err := s.uppers[file.Upper].OpenFile(string(file.Path))
	if err != nil {
		return err
	}
	defer unix.Close(from)
	to, err := s.setDir.CreateFile(strconv.Itoa(file.Content), 0o600)
	if errors.Is(err, unix.EEXIST) { // the first try, with the caller's rights, has stored and synced it
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(s.copier.Copy(to, from, file.Size), s.syncer.Add(to), unix.Close(to))
}
