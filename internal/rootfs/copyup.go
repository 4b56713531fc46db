package rootfs

import (
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// copyUp fills a new tmpfs with what the directory under it holds, and closes both descriptors.
// Go lists the files; the executor copies them, since only it has ids that the tmpfs knows.
func (b *Builder) copyUp(m mount, covered, mounted nsexec.Slot) error {
	p := b.plan
	p.Doing("copy the content of", m.Destination, "into its tmpfs")
	from, to := p.Keep(covered), p.Keep(mounted)
	var source *os.Root
	p.FetchFile(from, func(fd int) (err error) {
		defer unix.Close(fd)
		source, err = os.OpenRoot("/proc/self/fd/" + strconv.Itoa(fd))
		return err
	})
	if err := p.Run(); err != nil {
		return err
	}
	defer source.Close()

	copied := 0
	err := fs.WalkDir(source.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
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
		if err := b.copyContent(source, name, to); err != nil {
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

func (b *Builder) copyContent(source *os.Root, name string, to nsexec.Slot) error {
	const chunk = 1 << 30 // sendfile moves less than 2 GiB a call
	file, err := source.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	p := b.plan
	in := p.Give(fd)
	out := p.Call(unix.SYS_OPENAT, to, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600).Result()
	for left := int(info.Size()); left > 0; left -= chunk {
		size := min(left, chunk)
		p.Check(p.Call(unix.SYS_SENDFILE, out, in, 0, size).Result(), -1, size, unix.ENOSPC)
	}
	p.Close(in, out)
	return nil
}
