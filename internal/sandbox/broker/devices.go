package broker

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/view/hostpath"
)

// sharedName returns the name of the file in /dev/shm that an argument is the path of, or "".
// Anything else goes on to Landlock, which allows no /dev/shm.
func (b *Broker) sharedName(c *call, index int) string {
	path, _ := c.path(index)
	return b.nameInShared(c, path)
}

func (b *Broker) nameInShared(c *call, path string) string {
	name, ok := strings.CutPrefix(path, "/dev/shm/")
	if !ok || name == "." || name == ".." || strings.Contains(name, "/") || b.stillWaiting(c) != nil {
		return ""
	}
	return name
}

// opening serves shm_open, sem_open and tmpfile, whose paths the C library fixes, from the private directory.
func opening(pathIndex int) handler {
	return func(b *Broker, c *call) (int, error) {
		path, _ := c.path(pathIndex)
		name, flags := b.nameInShared(c, path), c.int(pathIndex+1)
		// The directory may lie in a writable path, where the command can put a link or a FIFO in it.
		const passed, forced = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC, unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
		own := flags&passed | forced
		switch {
		case flags&unix.O_TMPFILE == unix.O_TMPFILE && slices.Contains(TempDirs, path) && !hostpath.WithinAny(path, b.Writable...):
			name, own = ".", own|unix.O_TMPFILE|flags&unix.O_APPEND
		case name == "":
			b.noteOpen(path, flags)
			return 0, errContinue
		}
		fd, err := unix.Openat(b.SharedMemory, name, own, uint32(c.args[pathIndex+2])&0o777)
		if err != nil {
			return 0, err
		}
		return b.give(c, fd, flags)
	}
}

func linkingShared(oldIndex, newIndex int) handler {
	return func(b *Broker, c *call) (int, error) {
		from, to := b.sharedName(c, oldIndex), b.sharedName(c, newIndex)
		if from == "" || to == "" {
			return 0, errContinue
		}
		return 0, unix.Linkat(b.SharedMemory, from, b.SharedMemory, to, 0)
	}
}

func unlinkingShared(index int) handler {
	return func(b *Broker, c *call) (int, error) {
		if name := b.sharedName(c, index); name != "" {
			return 0, unix.Unlinkat(b.SharedMemory, name, 0)
		}
		return 0, errContinue
	}
}

// openingPeer opens the other end of a pty whose master the caller holds. Landlock could allow that
// only for all of /dev/pts, where the user's own terminals are.
func openingPeer(b *Broker, c *call) (int, error) {
	index := ptyIndex(c)
	if index == "" {
		return 0, unix.ENOTTY
	}
	flags := c.int(2)
	fd, err := unix.Open("/dev/pts/"+index, flags&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if ptyIndex(c) != index { // it let go of the master, and the number may be another's
		unix.Close(fd)
		return 0, unix.EIO
	}
	return b.give(c, fd, flags)
}

func ptyIndex(c *call) string {
	info, _ := os.ReadFile(c.proc("fdinfo/" + strconv.Itoa(c.int(0))))
	_, rest, _ := strings.Cut(string(info), "\ntty-index:")
	index, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(index)
}
