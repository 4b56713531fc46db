package dirmove

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
)

// checkLink keeps `git clone` of a local repository working. Overlayfs reports another inode number for a new link
// to a lower file than for the file, which git takes for an attack. After EXDEV, git copies the files instead.
func (m *Mover) checkLink(h broker.Notification, paths arguments) (refusal error) {
	if name, _ := os.ReadFile(h.Proc("comm")); string(name) != "git\n" {
		return nil
	}
	source, err := paths.from.read(h)
	if err != nil {
		return nil
	}
	defer source.close()
	if strings.HasPrefix(source.name, "tmp_") { // git is naming an object that it has just written
		return nil
	}
	m.withOperands(h, source, paths.to, func(_ caller, operands operands) {
		if operands[0].mount == operands[1].mount && operands.linkChangesInode() {
			refusal = unix.EXDEV
		}
	})
	return refusal
}

// linkChangesInode finds out by making a link beside the target, since nothing else shows which layer a file came from.
func (e operands) linkChangesInode() bool {
	source, dir, name := e[0], e[1].parent, temporaryName()
	before, _ := source.parent.Lstat(source.name)
	if unix.Linkat(source.parent.FD(), source.name, dir.FD(), name, 0) != nil {
		return false
	}
	linked, _ := dir.Lstat(name)
	_ = unix.Unlinkat(dir.FD(), name, 0)
	return linked.ID() != before.ID()
}
