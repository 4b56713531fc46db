package restart

import (
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/seccomp"
)

// mayBlock reports whether a signal could interrupt a call even without --why. The thread is stopped.
func mayBlock(tid int, call seccomp.Call) bool {
	switch call.Name() {
	case "connect", "sendto", "ioctl", "fcntl":
		return true
	case "open", "creat":
		return isFIFO(tid, unix.AT_FDCWD, call.Args[0])
	case "openat":
		return isFIFO(tid, int(int32(call.Args[0])), call.Args[1])
	}
	return false
}

// isFIFO takes a directory's descriptor and the address of a path, as openat does.
func isFIFO(tid, dir int, address uint64) bool {
	var text [unix.PathMax]byte
	_, _ = unix.PtracePeekData(tid, uintptr(address), text[:]) // it stops at the end of the memory
	proc, path := "/proc/"+strconv.Itoa(tid), unix.ByteSliceToString(text[:])
	start, resolve := proc+"/cwd", uint64(unix.RESOLVE_NO_MAGICLINKS)
	if filepath.IsAbs(path) {
		start, resolve = proc+"/root", resolve|unix.RESOLVE_IN_ROOT
	} else if dir != unix.AT_FDCWD {
		start = proc + "/fd/" + strconv.Itoa(dir)
	}
	from, err := unix.Open(start, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(from)
	fd, err := unix.Openat2(from, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve})
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO
}
