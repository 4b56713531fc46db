package changes

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Copy copies the directory source to dest, which it makes, for a sandbox that cannot have an overlay. It records
// the copy in the file manifest. It leaves out sockets, devices, what the caller cannot read, and the relative
// paths in omit. After an error, the caller has to remove dest.
func Copy(source, dest, manifest string, omit ...string) error {
	if err := copyTree(source, dest, manifest, omit); err != nil {
		return fmt.Errorf("copy %s: %w", source, textfile.Plain(err))
	}
	return nil
}

type treeCopier struct {
	omit map[string]bool
	// dest is left out too, in case it lies inside the source.
	dest fstree.FileID
	crew *fstree.Crew

	// mutex guards the rest.
	mutex   sync.Mutex
	header  manifest
	entries []manifestEntry
	budget  fstree.Budget
}

var contentCopiers = sync.Pool{New: func() any { return &fstree.Copier{PadShrunken: true} }}

func copyTree(source, dest, manifestPath string, omit []string) error {
	c := treeCopier{omit: map[string]bool{}, header: manifest{Version: manifestVersion, Began: Now().UnixNano()}, budget: fstree.Budget{MaxEntries: maxEntries}}
	c.crew = fstree.NewCrew()
	for _, path := range omit {
		c.omit[path] = true
	}
	from, err := asTop(openOwn(source))
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	if err := os.Mkdir(dest, 0o700); err != nil {
		return err
	}
	to, err := asTop(openOwn(dest))
	if err != nil {
		return err
	}
	defer func() { _ = to.Close() }()
	original, errFrom := from.Lstat("")
	made, errTo := to.Lstat("")
	if err := errors.Join(errFrom, errTo, to.RemoveACLs()); err != nil {
		return err
	}
	c.dest = made.ID()
	if err := c.copyEntries(to, from, ""); err != nil {
		return err
	}
	if err := cmp.Or(os.Chmod(dest, os.FileMode(original.Mode).Perm()), copyACLs(to, from, ".", original)); err != nil {
		return err
	}
	// On tmpfs, a write through a mapping updates no timestamp.
	var filesystem unix.Statfs_t
	if unix.Fstatfs(to.FD(), &filesystem) == nil && filesystem.Type != unix.TMPFS_MAGIC {
		c.header.Settled = Now().UnixNano()
	}
	slices.Sort(c.header.LeftOut)
	return writeManifest(manifestPath, c.header, c.entries)
}

func (c *treeCopier) spend(path string) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.budget.Spend(path)
}

func (c *treeCopier) record(path string, e fstree.Entry) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.entries = append(c.entries, manifestEntry{safejson.Name(path), e})
}

func (c *treeCopier) leaveOut(path string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.header.LeftOut = append(c.header.LeftOut, safejson.Name(path))
}

// isUnreadableOrGone is true of the errors that do not stop a copy. The host may be changing the source.
func isUnreadableOrGone(err error) bool {
	return errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOENT) || errors.Is(err, fstree.ErrReplaced)
}

func (c *treeCopier) copyEntries(to, from *fstree.Dir, path string) error {
	names, err := from.Names()
	if err != nil && (path == "" || !isUnreadableOrGone(err)) {
		return fstree.ErrorAt(path, err)
	} else if errors.Is(err, unix.EACCES) {
		c.leaveOut(path)
	}
	return c.crew.Each(to, names, func(name string) error { return c.copyEntry(to, from, name, fstree.Join(path, name)) })
}

func (c *treeCopier) copyEntry(to, from *fstree.Dir, name, path string) error {
	e, err := from.Lstat(name)
	if err == nil {
		err = c.spend(path)
	}
	switch {
	case err != nil:
	case !e.Exists():
		return nil
	case e.IsSpecial(), c.omit[path], e.ID() == c.dest:
		c.leaveOut(path)
		return nil
	case e.IsDir():
		if err := c.copyDir(to, from, name, path); err != nil {
			return err
		}
		err = to.Chmod(name, unix.S_IFDIR, safePerm(e))
	case e.IsRegular():
		err = c.copyFile(to, from, name, e)
	default:
		err = makeLinkOrFIFO(to, name, e)
	}
	if errors.Is(err, unix.EACCES) {
		c.leaveOut(path)
	}
	if isUnreadableOrGone(err) {
		return nil
	}
	if err == nil {
		err = cmp.Or(copyACLs(to, from, name, e), to.SetMtime(name, e.Mtime))
	}
	if err == nil {
		e, err = to.Lstat(name)
	}
	c.record(path, e)
	return fstree.ErrorAt(path, err)
}

func (c *treeCopier) copyDir(to, from *fstree.Dir, name, path string) error {
	made, err := to.MakeDir(name)
	if err != nil {
		return fstree.ErrorAt(path, err)
	}
	defer func() { _ = made.Close() }()
	original, err := from.Enter(name)
	if err != nil && !isUnreadableOrGone(err) {
		return fstree.ErrorAt(path, err)
	}
	defer func() { _ = original.Close() }()
	return c.copyEntries(made, original, path)
}

func (c *treeCopier) copyFile(to, from *fstree.Dir, name string, e fstree.Entry) error {
	original, err := from.OpenFile(name)
	if err != nil {
		return err
	}
	defer unix.Close(original)
	made, err := to.CreateFile(name, 0o600)
	if err != nil {
		return err
	}
	content := contentCopiers.Get().(*fstree.Copier)
	defer contentCopiers.Put(content)
	return errors.Join(content.Copy(made, original, e.Size), unix.Fchmod(made, safePerm(e)), unix.Close(made))
}
