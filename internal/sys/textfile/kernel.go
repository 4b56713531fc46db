package textfile

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Kernel returns the first page of a file in /proc or /sys without its outer white space, or "" if it
// cannot be read. Unlike os.ReadFile, it does not start Go's poller, which would slow down a start.
func Kernel(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [4096]byte
	size, _ := unix.Read(fd, buffer[:])
	return strings.TrimSpace(string(buffer[:max(size, 0)]))
}
