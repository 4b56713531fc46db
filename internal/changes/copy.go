package changes

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Copy copies the directory source to dest, which it makes, for a sandbox that can have no overlay.
// It leaves out sockets, devices, what the caller cannot read, and the relative paths in omit.
// After an error the caller removes dest.
func Copy(source, dest, manifest string, omit ...string) error {
	if err := copyTree(source, dest, manifest, omit); err != nil {
		return fmt.Errorf("copy %s: %w", source, textfile.Plain(err))
	}
	return nil
}

type copier struct {
	omit    map[string]bool
	dest    identity
	entries []manifestEntry
	leftOut []textfile.Name
	spent   budget
}

func copyTree(source, dest, manifestPath string, omit []string) error {
	header := manifest{Version: manifestVersion, Began: Now().UnixNano()}
	from, err := openTree(openOwn, source, 0)
	if err != nil {
		return err
	}
	defer from.close()
	if err := os.Mkdir(dest, 0o700); err != nil {
		return err
	}
	to, err := openTree(openOwn, dest, 0)
	if err != nil {
		return err
	}
	defer to.close()
	_ = unix.Removexattr(dest, acl.Default) // what it inherited would pass to every entry
	original, errFrom := from.look("")
	made, errTo := to.look("")
	if err := errors.Join(errFrom, errTo); err != nil {
		return err
	}
	c := copier{dest: made.identity(), omit: map[string]bool{}}
	for _, path := range omit {
		c.omit[path] = true
	}
	if err := c.directory("", to, from); err != nil {
		return err
	}
	if err := cmp.Or(os.Chmod(dest, os.FileMode(original.Mode).Perm()), copyACLs(".", original, to, from)); err != nil {
		return err
	}
	// On tmpfs, a write through a mapping moves no time.
	var filesystem unix.Statfs_t
	if unix.Fstatfs(to.fd(), &filesystem) == nil && filesystem.Type != unix.TMPFS_MAGIC {
		header.Settled = Now().UnixNano()
	}
	header.LeftOut = c.leftOut
	return c.writeManifest(manifestPath, header)
}

func (c *copier) directory(path string, to, from *dir) error {
	names, err := from.names()
	if err != nil && (path == "" || !isOutOfReach(err)) {
		return at(path, err)
	} else if errors.Is(err, unix.EACCES) {
		c.leftOut = append(c.leftOut, textfile.Name(path))
	}
	for _, name := range names {
		if err := c.entry(join(path, name), name, to, from); err != nil {
			return err
		}
	}
	return nil
}

func isOutOfReach(err error) bool {
	return errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOENT) || errors.Is(err, errNotFile)
}

func (c *copier) entry(path, name string, to, from *dir) error {
	n, err := from.look(name)
	if err == nil {
		err = c.spent.spend(path)
	}
	switch {
	case err != nil:
	case !n.exists():
		return nil
	case n.isSpecial(), c.omit[path], n.identity() == c.dest:
		c.leftOut = append(c.leftOut, textfile.Name(path))
		return nil
	case n.isDir():
		if err := c.descend(path, name, to, from); err != nil {
			return err
		}
		err = to.chmod(name, unix.S_IFDIR, n.bits())
	case n.isFile():
		err = copyFile(name, n, to, from)
	default:
		err = to.makeContentless(name, n)
	}
	if errors.Is(err, unix.EACCES) {
		c.leftOut = append(c.leftOut, textfile.Name(path))
	}
	if isOutOfReach(err) {
		return nil
	}
	if err == nil {
		err = cmp.Or(copyACLs(name, n, to, from), to.setMtime(name, n.Mtime))
	}
	if err == nil {
		n, err = to.look(name)
	}
	c.entries = append(c.entries, manifestEntry{textfile.Name(path), n})
	return at(path, err)
}

func (c *copier) descend(path, name string, to, from *dir) error {
	if err := unix.Mkdirat(to.fd(), name, 0o700); err != nil {
		return at(path, err)
	}
	made, err := to.enter(name)
	if err != nil {
		return at(path, err)
	}
	defer made.close()
	original, err := from.enter(name)
	if err != nil && !isOutOfReach(err) {
		return at(path, err)
	}
	defer original.close()
	return c.directory(path, made, original)
}

func copyFile(name string, n node, to, from *dir) error {
	original, err := from.open(name)
	if err != nil {
		return err
	}
	defer original.Close()
	made, err := to.create(name)
	if err != nil {
		return err
	}
	return errors.Join(copyContent(made, original, n.Size), unix.Fchmod(int(made.Fd()), n.bits()), made.Close())
}

func (c *copier) writeManifest(path string, header manifest) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	encoder := json.NewEncoder(buffer)
	err = encoder.Encode(header)
	for i := 0; err == nil && i < len(c.entries); i++ {
		err = encoder.Encode(c.entries[i])
	}
	return errors.Join(err, buffer.Flush(), file.Close())
}
