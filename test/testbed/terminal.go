package testbed

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Terminal is a pty, with the test as the user at its keyboard.
type Terminal struct {
	// Peer is the end that programs get.
	Peer *os.File

	t      testing.TB
	master *os.File
	screen lockedBuffer
	// seen is how much of the screen Expect has gone past.
	seen int
}

// NewTerminal opens a terminal of 24 rows and 80 columns.
func NewTerminal(t testing.TB) *Terminal {
	t.Helper()
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	Must(t, err)
	Must(t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		t.Fatalf("open the pty's peer: %v", errno)
	}
	term := &Terminal{t: t, master: os.NewFile(uintptr(master), "pty master"), Peer: os.NewFile(peer, "pty")}
	t.Cleanup(func() {
		term.HangUp()
		_ = term.Peer.Close()
	})
	term.Resize(24, 80)
	go func() { _, _ = io.Copy(&term.screen, term.master) }()
	return term
}

// Start starts a command in a new session with this as its controlling terminal. Each of stdin,
// stdout and stderr that is not already set goes to the terminal.
func (term *Terminal) Start(cmd *exec.Cmd) *Process {
	term.t.Helper()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	if cmd.Stderr == nil {
		cmd.Stderr, cmd.SysProcAttr.Ctty = term.Peer, 2
	}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.SysProcAttr.Ctty = term.Peer, 1
	}
	if cmd.Stdin == nil {
		cmd.Stdin, cmd.SysProcAttr.Ctty = term.Peer, 0
	}
	return Start(term.t, cmd)
}

// Type presses keys.
func (term *Terminal) Type(keys string) {
	term.t.Helper()
	_, err := term.master.WriteString(keys)
	Must(term.t, err)
}

// Expect waits for text to appear after that of the last call, and returns what came between them.
func (term *Terminal) Expect(text string) (before string) {
	term.t.Helper()
	if !eventually(func() (found bool) {
		before, _, found = strings.Cut(term.Screen()[term.seen:], text)
		return found
	}) {
		term.t.Fatalf("%q never appeared on the terminal, which shows %q", text, term.Screen())
	}
	term.seen += len(before) + len(text)
	return before
}

// Screen returns all that has been written to the terminal.
func (term *Terminal) Screen() string { return term.screen.String() }

// Resize sets the window's size.
func (term *Terminal) Resize(rows, columns uint16) {
	term.t.Helper()
	Must(term.t, unix.IoctlSetWinsize(int(term.Peer.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

// Modes returns the terminal's modes.
func (term *Terminal) Modes() unix.Termios {
	term.t.Helper()
	modes, err := unix.IoctlGetTermios(int(term.Peer.Fd()), unix.TCGETS)
	Must(term.t, err)
	return *modes
}

// HangUp closes the terminal, as closing its window would.
func (term *Terminal) HangUp() { _ = term.master.Close() }
