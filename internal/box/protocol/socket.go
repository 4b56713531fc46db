package protocol

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// Dial connects to a keeper's socket.
func Dial(path string) (*Conn, error) {
	fd, err := socketAt(path, unix.Connect)
	if err != nil {
		return nil, err
	}
	return &Conn{FD: fd}, nil
}

// Listen makes a keeper's socket, in place of any that an earlier keeper left.
func Listen(path string) (listener int, err error) {
	_ = os.Remove(path)
	if listener, err = socketAt(path, unix.Bind); err != nil {
		return -1, err
	}
	return listener, unix.Listen(listener, unix.SOMAXCONN)
}

// socketAt binds or connects a new socket. It goes through /proc, since the path may be too long for an address.
func socketAt(path string, bindOrConnect func(fd int, address unix.Sockaddr) error) (int, error) {
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = bindOrConnect(fd, &unix.SockaddrUnix{Name: procfd.Path(dir) + "/" + filepath.Base(path)})
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
