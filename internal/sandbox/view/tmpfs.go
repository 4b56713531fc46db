package view

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

func (b *builder) addTmpfsDirs() error {
	for i := range b.policy.Tmpfs {
		if err := b.addTmpfs(&b.policy.Tmpfs[i]); err != nil {
			return fmt.Errorf("--tmpfs %s: %w", b.policy.Tmpfs[i].Dir, err)
		}
	}
	return nil
}

func (b *builder) addTmpfs(tmpfs *policy.Tmpfs) error {
	dest := tmpfs.Dir
	if outer := b.Covering(dest); b.caller.Root == nil && (outer == nil || outer.Kind == System) {
		dest = b.followSystemLinks(dest)
	}
	if hostpath.Within(dest, "/proc") || dest == "/dev" || dest == "/dev/pts" || dest == "/" {
		return errors.New("the sandbox needs what it has there")
	}
	if outer := b.Covering(dest); outer != nil && outer.showsHost() {
		if outer.Dest == dest && outer.Kind > Cwd {
			return errors.New("that path is shared too")
		}
		real, _, err := b.Resolve(hostpath.Rebase(dest, outer.Dest, outer.Source))
		switch {
		case errors.Is(err, unix.ENOENT):
			return errors.New("it is in a shared path, where lockrun makes nothing; make the directory first")
		case err != nil:
			return err
		case !isDir(real):
			return unix.ENOTDIR
		case !hostpath.Within(real, outer.Source):
			return fmt.Errorf("a link leads it out of the shared path, to %s", real)
		}
		dest = hostpath.Rebase(real, outer.Source, outer.Dest)
	}
	isReplaced := func(m Mount) bool { return m.Dest == dest && m.Kind <= Cwd }
	b.Dirs = slices.DeleteFunc(b.Dirs, isReplaced)
	b.Mounts = append(slices.DeleteFunc(b.Mounts, isReplaced), Mount{Kind: Private, Dest: dest, Mode: unix.S_IFDIR | tmpfs.Mode, Tmpfs: tmpfs})
	return nil
}

// followSystemLinks gives the sandbox the host's links on the way to a path, so that /var/run/x is /run/x there too.
func (b *builder) followSystemLinks(path string) string {
	existing := path
	for !b.Exists(existing) {
		existing = filepath.Dir(existing)
	}
	real, links, err := b.Resolve(existing)
	if err != nil {
		return path
	}
	b.addLinks(links)
	return hostpath.Rebase(path, existing, real)
}
