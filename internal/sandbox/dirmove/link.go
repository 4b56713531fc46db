package dirmove

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// Overlayfs shows a file that came from a lower layer with its old inode number, but a new link to it with another.
// The two names then have separate locks, and `cp a b` empties both, since it takes them for different files.

// prepareLink gives such a file the number that its links will have.
func (m *Mover) prepareLink(h broker.Notification, paths arguments) (refusal error) {
	source, err := paths.from.read(h)
	if err != nil {
		return nil
	}
	defer source.close()
	if !m.mayShowLowerInode(source) {
		return nil
	}
	program, _ := os.ReadFile(h.Proc("comm"))
	isGit := string(program) == "git\n"
	m.withOperands(h, source, paths.to, func(who caller, operands operands) {
		file, dir := operands[0], operands[1].parent
		before, _ := file.parent.Lstat(file.name)
		existing, _ := dir.Lstat(operands[1].name)
		if existing.Exists() || operands[1].mount != file.mount || before.IsDir() || before.Links > 1 || uint64(before.Size) > who.maxFileSize {
			return
		}
		probe := temporaryName()
		if unix.Linkat(file.parent.FD(), file.name, dir.FD(), probe, 0) != nil {
			return
		}
		switch linked, _ := dir.Lstat(probe); {
		case linked.ID() == before.ID():
		case isGit: // `git clone` has the old number already, and takes a new one for an attack. After EXDEV it copies.
			refusal = unix.EXDEV
			// Overlayfs has marked the directory, and its ctime moves when that mark is cleared. tar must not be the first to read it.
			defer func() { _, _ = dir.Names() }()
		case !file.replaceByLink(dir, probe):
			return
		}
		_ = unix.Unlinkat(dir.FD(), probe, 0)
	})
	return refusal
}

// mayShowLowerInode is checked first, so that a link to a file that the sandbox has made costs little.
func (m *Mover) mayShowLowerInode(p path) bool {
	dir, err := p.open(p.dir+".", 0)
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	shown, _ := fstree.Lstat(dir, p.name)
	if !m.knows(shown.MountID) {
		return false
	}
	overlay := m.mounts[shown.MountID]
	inside, _ := os.Readlink(procfd.Path(dir))
	stored, _ := fstree.Lstat(unix.AT_FDCWD, overlay.Upper+"/"+strings.TrimPrefix(inside, overlay.Inside)+"/"+p.name)
	return stored.Inode != shown.Inode
}

// replaceByLink removes a file's name, and makes it again as a link to another of its names. Renaming that over it
// would be atomic, but overlayfs refuses. It reports whether the file has its name afterwards.
func (e operand) replaceByLink(dir *fstree.Dir, other string) bool {
	parent, err := openEntry(e.parent, ".")
	if err != nil {
		return true
	}
	defer parent.close()
	if parent.beginEdit() != nil || unix.Unlinkat(e.parent.FD(), e.name, 0) != nil {
		return true
	}
	return unix.Linkat(dir.FD(), other, e.parent.FD(), e.name, 0) == nil
}
