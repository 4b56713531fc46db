package rootfs

import (
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// copyUp fills a new tmpfs with the content of the directory that it covers, and closes both descriptors.
// Go lists the files; the executor copies them, because only its ids are mapped in the tmpfs's user namespace.
func (b *Builder) copyUp(m mount, covered, mounted nsexec.Slot) error {
	p := b.plan
	p.Doing("copy the content of", m.Destination, "into its tmpfs")
	from, to := p.Keep(covered), p.Keep(mounted)
	var source *os.Root
	p.FetchFile(from, func(fd int) (err error) {
		defer unix.Close(fd)
		source, err = os.OpenRoot(procfd.Path(fd))
		return err
	})
	if err := p.Run(); err != nil {
		return err
	}
	defer source.Close()

	copied := 0
	err := walk(source, ".", func(name string, entry fs.DirEntry) error {
		if err := b.copyEntry(source, name, entry, from, to); err != nil {
			return err
		}
		if copied++; copied%100 == 0 {
			return p.Run()
		}
		return nil
	})
	if err != nil {
		return mountError(m, "tmpcopyup: %w", err)
	}
	b.setFlags(to, m)
	p.Close(from, to)
	return nil
}

// walk visits a directory before its entries. fs.WalkDir would refuse a name that is not UTF-8.
func walk(root *os.Root, dir string, visit func(name string, entry fs.DirEntry) error) error {
	listing, err := root.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	entries, err := listing.ReadDir(-1)
	listing.Close()
	for i := 0; err == nil && i < len(entries); i++ {
		name := path.Join(dir, entries[i].Name())
		if err = visit(name, entries[i]); err == nil && entries[i].IsDir() {
			err = walk(root, name, visit)
		}
	}
	return err
}

func (b *Builder) copyEntry(source *os.Root, name string, entry fs.DirEntry, from, to nsexec.Slot) error {
	p := b.plan
	switch entry.Type() {
	case fs.ModeDir:
		p.Call(unix.SYS_MKDIRAT, to, name, 0o700)
	case fs.ModeSymlink:
		target, err := source.Readlink(name)
		if err != nil {
			return err
		}
		p.Call(unix.SYS_SYMLINKAT, target, to, name)
	case 0:
		if err := b.copyContent(source, name, from, to); err != nil {
			return err
		}
	default:
		return nil // devices, sockets and pipes have no content
	}
	stat, _ := p.StatAt(from, name, unix.AT_SYMLINK_NOFOLLOW)
	// EINVAL: the owner has no id in this user namespace.
	p.Call(unix.SYS_FCHOWNAT, to, name, stat.UID, stat.GID, unix.AT_SYMLINK_NOFOLLOW).Tolerate(unix.EINVAL)
	if entry.Type() != fs.ModeSymlink {
		p.Call(unix.SYS_FCHMODAT, to, name, stat.Mode)
	}
	return nil
}

func (b *Builder) copyContent(source *os.Root, name string, from, to nsexec.Slot) error {
	const chunk = 1 << 30 // sendfile moves less than 2 GiB a call
	info, err := source.Lstat(name)
	if err != nil {
		return err
	}
	p := b.plan
	// The executor opens it, or the container would get a copy of what only lockrun may read.
	in := p.Openat2(from, name, unix.O_NONBLOCK|unix.O_NOCTTY, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_SYMLINKS).Result()
	out := p.Call(unix.SYS_OPENAT, to, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600).Result()
	for left := int(info.Size()); left > 0; left -= chunk {
		size := min(left, chunk)
		p.Check(p.Call(unix.SYS_SENDFILE, out, in, 0, size).Result(), -1, size, unix.ENOSPC)
	}
	p.Close(in, out)
	return nil
}
