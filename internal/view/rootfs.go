package view

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/textfile"
)

// addRootfs shows a directory as the root without ever writing to it. Its entries are bound one by
// one into the bare root, and so are those of any directory that lacks a mount point.
func (b *builder) addRootfs() error {
	root, _, err := b.resolve(b.policy.Rootfs)
	if err != nil {
		return err
	}
	if root == "/" {
		return errors.New("the host's / cannot be a root filesystem, since its sockets would be open; leave the option out")
	}
	taken := []string{"/proc", "/dev", "/sys"}
	for i, m := range b.Mounts {
		if !Within(m.Dest, "/dev") && m.Kind != System {
			inRoot, err := securejoin.SecureJoin(root, m.Dest)
			if err != nil {
				return textfile.Plain(err)
			}
			b.Mounts[i].Dest = rebase(inRoot, root, "/")
		}
		taken = append(taken, b.Mounts[i].Dest)
	}
	// Links of the host's, such as /bin, would hide the root's own.
	b.Links = slices.DeleteFunc(b.Links, func(link rootfs.Link) bool { return b.exists(root + link.Path) })
	if err := b.addRootfsDir(root, "/", taken); err != nil {
		return err
	}
	b.settle()
	return nil
}

func (b *builder) addRootfsDir(root, dir string, taken []string) error {
	entries, err := os.ReadDir(filepath.Join(root, dir))
	if err != nil {
		return errors.Unwrap(err)
	}
	for _, entry := range entries {
		inside := filepath.Join(dir, entry.Name())
		lacksMountPoint := func(dest string) bool {
			target, err := b.readLink(root + dest)
			return Within(dest, inside) && (err != nil || target != "")
		}
		switch {
		case slices.Contains(taken, inside):
		case entry.Type() == os.ModeSymlink:
			target, _ := b.readLink(root + inside)
			b.Links = append(b.Links, rootfs.Link{Path: inside, Target: target})
		case entry.IsDir() && slices.ContainsFunc(taken, lacksMountPoint):
			err = b.addRootfsDir(root, inside, taken)
		case entry.IsDir() || entry.Type().IsRegular():
			_, err = b.add(Base, root+inside, inside)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
