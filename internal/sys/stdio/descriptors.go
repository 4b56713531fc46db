package stdio

import "golang.org/x/sys/unix"

// Pipe returns the ends of a new pipe, which are close-on-exec.
func Pipe() (read, write int, err error) {
	var ends [2]int
	if err = unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, -1, err
	}
	return ends[0], ends[1], nil
}

// Duplicate returns a close-on-exec copy of a descriptor, or -1.
func Duplicate(fd int) int {
	copied, _ := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return copied
}

// CloseAll closes each descriptor that is not -1.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

// Notify makes an eventfd readable.
func Notify(eventfd int) { _, _ = unix.Write(eventfd, []byte{1, 0, 0, 0, 0, 0, 0, 1}) }

func sameFile(a, b unix.Stat_t) bool { return a.Dev == b.Dev && a.Ino == b.Ino }
