package broker

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// shmNameArg returns NAME if an argument is the path /dev/shm/NAME, or else "".
// Any other path is left to Landlock, which denies all of /dev/shm.
func (b *Broker) shmNameArg(c *call, index int) string {
	path, _ := c.path(index)
	return b.shmName(c, path)
}

func (b *Broker) shmName(c *call, path string) string {
	name, ok := strings.CutPrefix(path, "/dev/shm/")
	if !ok || name == "." || name == ".." || strings.Contains(name, "/") || b.checkStillWaiting(c) != nil {
		return ""
	}
	return name
}

// handleOpen redirects shm_open, sem_open and tmpfile to the private directory. The C library hard-codes their paths.
func handleOpen(pathIndex int) handler {
	return func(b *Broker, c *call) (int, error) {
		path, _ := c.path(pathIndex)
		name, flags := b.shmName(c, path), c.int(pathIndex+1)
		// The directory may lie in a writable path, where the command can put a link or a FIFO in it.
		const passed, forced = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC, unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
		openFlags := flags&passed | forced
		switch {
		case flags&unix.O_TMPFILE == unix.O_TMPFILE && slices.Contains(TempDirs, path) && !hostpath.WithinAny(path, b.Writable...):
			name, openFlags = ".", openFlags|unix.O_TMPFILE|flags&unix.O_APPEND
		case isThreadName(path):
			return b.openThreadName(c, path, flags)
		case name == "":
			b.recordTempDirOpen(path, flags)
			return 0, errContinue
		}
		fd, err := unix.Openat(b.SharedMemory, name, openFlags, uint32(c.args[pathIndex+2])&0o777)
		if err != nil {
			return 0, err
		}
		return b.sendDescriptor(c, fd, flags)
	}
}

func handleLink(oldIndex, newIndex int) handler {
	return func(b *Broker, c *call) (int, error) {
		from, to := b.shmNameArg(c, oldIndex), b.shmNameArg(c, newIndex)
		if from == "" || to == "" {
			return 0, errContinue
		}
		return 0, unix.Linkat(b.SharedMemory, from, b.SharedMemory, to, 0)
	}
}

func handleUnlink(index int) handler {
	return func(b *Broker, c *call) (int, error) {
		if name := b.shmNameArg(c, index); name != "" {
			return 0, unix.Unlinkat(b.SharedMemory, name, 0)
		}
		return 0, errContinue
	}
}
