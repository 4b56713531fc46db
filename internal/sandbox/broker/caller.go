package broker

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func (c *call) procPath(name string) string { return "/proc/" + strconv.Itoa(int(c.tid)) + "/" + name }

// read fills buffer from the caller's memory. It falls back on /proc, since Docker's profile refuses process_vm_readv.
func (c *call) read(address uint64, buffer []byte) error {
	if len(buffer) > 0 {
		local := []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}}
		remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}
		if count, _ := unix.ProcessVMReadv(int(c.tid), local, remote, 0); count == len(buffer) {
			return nil
		}
	}
	memory, err := unix.Open(c.procPath("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unix.EPERM
	}
	defer unix.Close(memory)
	if count, _ := unix.Pread(memory, buffer, int64(address)); count < len(buffer) {
		return unix.EFAULT
	}
	return nil
}

// path reads the string that an argument points to. No read crosses a page boundary, since the next page may not exist.
func (c *call) path(index int) (string, error) {
	const smallestPage = 4096
	var text []byte
	for address := c.args[index]; len(text) < unix.PathMax; {
		chunk := make([]byte, min(smallestPage-address%smallestPage, 512))
		if err := c.read(address, chunk); err != nil {
			return "", err
		}
		if before, _, ended := bytes.Cut(chunk, []byte{0}); ended {
			return string(append(text, before...)), nil
		}
		text, address = append(text, chunk...), address+uint64(len(chunk))
	}
	return "", unix.ENAMETOOLONG
}

// descriptor opens, as O_PATH, the file that the caller has as fd, or with AT_FDCWD its working directory.
func (c *call) descriptor(fd int) (int, error) {
	if fd == unix.AT_FDCWD {
		return unix.Open(c.procPath("cwd"), unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	opened, err := unix.Open(c.procPath("fd/"+strconv.Itoa(fd)), unix.O_PATH|unix.O_CLOEXEC, 0)
	if os.IsNotExist(err) {
		err = unix.EBADF
	}
	return opened, err
}

// open resolves a path as the caller would, and opens it as O_PATH. flags are the AT_ ones.
func (c *call) open(dir int, path string, flags int) (int, error) {
	if path == "" && flags&unix.AT_EMPTY_PATH != 0 {
		return c.descriptor(dir)
	}
	openFlags := uint64(unix.O_PATH | unix.O_CLOEXEC)
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		openFlags |= unix.O_NOFOLLOW
	}
	// Of the magic links in /proc, follow only the caller's own descriptors. lockrun has the right to follow any.
	for _, alias := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		if rest, ok := strings.CutPrefix(path, alias); ok {
			number, beneath, _ := strings.Cut(rest, "/")
			fd, err := strconv.ParseUint(number, 10, 31)
			if err != nil {
				return -1, unix.ENOENT
			}
			return c.open(int(fd), beneath, flags|unix.AT_EMPTY_PATH)
		}
	}
	start := unix.AT_FDCWD
	if !strings.HasPrefix(path, "/") {
		var err error
		if start, err = c.descriptor(dir); err != nil {
			return -1, err
		}
		defer unix.Close(start)
	}
	return unix.Openat2(start, path, &unix.OpenHow{Flags: openFlags, Resolve: unix.RESOLVE_NO_MAGICLINKS})
}
