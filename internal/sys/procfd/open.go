package procfd

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// taken has the descriptors that [TakeOutput] has made close-on-exec. Two options, or two attempts at a set-up, may name one.
var taken sync.Map

// number returns the descriptor that a path such as /dev/fd/3 or /dev/stdin names.
func number(name string) (fd int, ok bool) {
	if fd = slices.Index([]string{"/dev/stdin", "/dev/stdout", "/dev/stderr"}, name); fd >= 0 {
		return fd, true
	}
	dir, digits := path.Split(name)
	parsed, err := strconv.ParseUint(digits, 10, 31)
	return int(parsed), err == nil && slices.Contains([]string{"/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"}, path.Clean(dir))
}

// OpenFile is [os.OpenFile] for a path that the user gave, which may name a socket that lockrun inherited. The kernel
// cannot open one of those again, and Node and systemd give their children sockets in place of pipes.
func OpenFile(name string, flags int, mode os.FileMode) (*os.File, error) {
	file, err := os.OpenFile(name, flags, mode)
	fd, ok := number(name)
	if _, wasInherited := taken.Load(fd); ok && errors.Is(err, unix.ENXIO) && (wasInherited || IsInherited(fd)) {
		if copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			return os.NewFile(uintptr(copied), name), nil
		}
	}
	return file, err
}

// TakeOutput opens a stream for lockrun to write to. If that is a descriptor above 2, it is then lockrun's alone, so a
// command that names it too does not get it.
func TakeOutput(name string) (*os.File, error) {
	file, err := OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if fd, ok := number(name); ok && fd > 2 && IsInherited(fd) {
		taken.Store(fd, true)
		unix.CloseOnExec(fd)
	}
	return file, err
}

// IsInherited tells the caller's descriptors from lockrun's own, which are all close-on-exec.
func IsInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}
