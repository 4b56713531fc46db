package stdio

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// IsTerminal reports whether a descriptor is a terminal.
func IsTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// OpenPty returns the two ends of a new pty in the host's /dev/pts.
func OpenPty() (master, peer int, err error) {
	if master, err = unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err != nil {
		return -1, -1, fmt.Errorf("open a pty: %w", err)
	}
	_ = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0) // if it stays locked, opening the peer fails
	peer, err = openPeer(master)
	return master, peer, err
}

// openPeer opens the command's end of a pty. If that fails, it closes the master.
func openPeer(master int) (int, error) {
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		unix.Close(master)
		return -1, fmt.Errorf("open the pty: %w", errno)
	}
	return int(peer), nil
}
