package broker

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// openPtyPeer answers TIOCGPTPEER: it opens the other end of a pty whose master the caller has open.
// Landlock could allow that only for all of /dev/pts, where the user's own terminals are.
func openPtyPeer(b *Broker, c *call) (int, error) {
	index := ptyIndex(c)
	if index == "" {
		return 0, unix.ENOTTY
	}
	flags := c.int(2)
	fd, err := unix.Open("/dev/pts/"+index, flags&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if ptyIndex(c) != index { // the caller closed the master, so the number may now be another pty's
		unix.Close(fd)
		return 0, unix.EIO
	}
	return b.sendDescriptor(c, fd, flags)
}

func ptyIndex(c *call) string {
	info, _ := os.ReadFile(c.procPath("fdinfo/" + strconv.Itoa(c.int(0))))
	_, rest, _ := strings.Cut(string(info), "\ntty-index:")
	index, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(index)
}
