package stdio

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Terminal relays between the caller's terminal and a pty. The command never holds the caller's, so
// it cannot push input into it, change its modes, or read it from the background.
//
// Interactively the caller's terminal goes raw and the pty does the line editing. In a pipeline it
// stays as it is, since another program may be using it, and whole lines are passed on.
type Terminal struct {
	// Replaces lists which of descriptors 0, 1 and 2 are the terminal.
	Replaces []int

	// fd is the descriptor for the terminal's modes and input, and out the one for output.
	fd, out      int
	wantsRaw     bool
	master, peer int
	drained      chan struct{}
	// hungUp is an eventfd that tells the relay of the output to let go of the master.
	hungUp int

	mutex sync.Mutex
	// saved has the modes to restore. It is set while lockrun has the terminal in raw mode.
	saved  *unix.Termios
	closed bool
	// typed is when each signal key was last passed on.
	typed map[unix.Signal]time.Time
}

// NewTerminal returns a relay for these descriptors, which are all one terminal.
func NewTerminal(fds []int, canGoRaw bool) *Terminal {
	return &Terminal{
		Replaces: fds, fd: fds[0], out: fds[len(fds)-1], wantsRaw: canGoRaw && slices.Contains(fds, 0),
		master: -1, typed: map[unix.Signal]time.Time{},
	}
}

// Open takes a pty's master and starts relaying its output.
func (t *Terminal) Open(master int) error {
	// Holding the peer keeps the master readable while the command has closed its own.
	peer, err := openPeer(master)
	if err != nil {
		return err
	}
	t.peer, t.drained = peer, make(chan struct{})
	t.setMaster(master)
	go func() {
		defer close(t.drained)
		out := Output{FD: Duplicate(master), To: ignoringErrors(File(t.out)), hungUp: t.hungUp}
		out.copyUntilHangUp()
	}()
	return nil
}

// ignoringErrors is for writing to a terminal. A command must not block on one that is gone.
func ignoringErrors(terminal io.Writer) io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		_, _ = terminal.Write(data)
		return len(data), nil
	})
}

// PassOnHangUp hangs up the pty if the caller's terminal has hung up. SIGHUP alone would leave a
// command that survives it waiting for input for ever, as bash does when the signal comes just before its read.
func (t *Terminal) PassOnHangUp() {
	if t.master >= 0 && File(t.fd).Poll(0, 0)&unix.POLLHUP != 0 {
		_ = unix.Dup3(t.fd, t.master, unix.O_CLOEXEC) // closes the master, but keeps its number, which is still in use
		Notify(t.hungUp)
	}
}

// setMaster takes a pty's master without relaying its output.
func (t *Terminal) setMaster(master int) {
	t.master = master
	t.hungUp, _ = unix.Eventfd(0, unix.EFD_CLOEXEC) // poll ignores the -1 of a failure
	t.copyModes()
	t.Resize()
}

// OpenOnHost is [Terminal.Open] with a new pty from [OpenPty]. It returns the peer, which the Terminal will close.
func (t *Terminal) OpenOnHost() (int, error) {
	master, peer, err := OpenPty()
	if err != nil {
		return -1, err
	}
	defer unix.Close(peer)
	err = t.Open(master)
	return t.peer, err
}

// Start starts relaying input.
func (t *Terminal) Start() {
	t.makeRaw()
	if t.fd == 0 {
		go t.relayInput()
	}
}

// copyModes gives the pty the caller's modes, unless another program has made those raw.
func (t *Terminal) copyModes() {
	modes, err := unix.IoctlGetTermios(t.fd, unix.TCGETS)
	if err != nil || modes.Lflag&unix.ICANON == 0 {
		if modes, err = unix.IoctlGetTermios(t.master, unix.TCGETS); err != nil {
			return
		}
	}
	if !t.wantsRaw { // the caller's terminal goes on doing these
		modes.Lflag &^= unix.ECHO
		modes.Oflag &^= unix.OPOST
	}
	_ = unix.IoctlSetTermios(t.master, unix.TCSETS, modes)
}

// Resize gives the pty the caller's window size; the kernel tells the command.
func (t *Terminal) Resize() {
	if size, err := unix.IoctlGetWinsize(t.fd, unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, size)
	}
}

// foreground reports whether lockrun may read the terminal, and whether that is its controlling terminal.
func (t *Terminal) foreground() (mayRead, controlling bool) {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp(), err == nil
}

// makeRaw puts an interactive terminal in raw mode, provided that lockrun is in the foreground.
func (t *Terminal) makeRaw() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if mayRead, _ := t.foreground(); !mayRead || !t.wantsRaw || t.closed || t.saved != nil {
		return
	}
	modes, err := unix.IoctlGetTermios(t.fd, unix.TCGETS)
	if err != nil || modes.Oflag&unix.OPOST == 0 && modes.Lflag&unix.ICANON == 0 {
		return // whoever made it raw will restore it
	}
	// A Ctrl-D that was typed ahead would turn into a null byte.
	for modes.Lflag&unix.ICANON != 0 && File(t.fd).Poll(unix.POLLIN, 0) == unix.POLLIN {
		_, _ = File(t.master).Write(t.readKeys(modes))
	}
	raw := *modes
	raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Oflag &^= unix.OPOST
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	if unix.IoctlSetTermios(t.fd, unix.TCSETS, &raw) == nil {
		t.saved = modes
	}
}

func (t *Terminal) restore() {
	if t.saved != nil {
		_ = unix.IoctlSetTermios(t.fd, unix.TCSETS, t.saved)
		t.saved = nil
	}
}

// whileRestored runs pause with the terminal as the caller had it.
func (t *Terminal) whileRestored(pause func()) {
	t.mutex.Lock()
	t.restore()
	pause()
	t.mutex.Unlock()
	t.makeRaw()
	t.Resize()
}

func (t *Terminal) relayInput() {
	const recheck = 50 * time.Millisecond
	for {
		if File(t.fd).Poll(unix.POLLIN, -1)&(unix.POLLHUP|unix.POLLERR|unix.POLLNVAL) != 0 {
			return
		}
		t.makeRaw()
		t.mutex.Lock()
		modes, err := unix.IoctlGetTermios(t.fd, unix.TCGETS)
		mayRead, _ := t.foreground()
		// In a pipeline, a terminal that is not in line mode belongs to a pager.
		ours := err == nil && mayRead && !t.closed && (t.wantsRaw || modes.Lflag&unix.ICANON != 0)
		var keys []byte
		if ours && File(t.fd).Poll(unix.POLLIN, 0) == unix.POLLIN {
			keys = t.readKeys(modes)
		}
		closed := t.closed
		t.mutex.Unlock()
		if closed || err != nil {
			return
		}
		_, _ = File(t.master).Write(keys)
		if !ours {
			time.Sleep(recheck)
		}
	}
}

// readKeys reads what the user typed. In canonical mode the terminal swallows a Ctrl-D, so that is put back.
func (t *Terminal) readKeys(modes *unix.Termios) []byte {
	buffer := make([]byte, 4096)
	count, err := File(t.fd).Read(buffer)
	keys := buffer[:count]
	if modes.Lflag&unix.ICANON != 0 && (errors.Is(err, io.EOF) || err == nil && keys[count-1] != '\n') {
		keys = append(keys, modes.Cc[unix.VEOF])
	}
	for signal, key := range map[unix.Signal]int{unix.SIGINT: unix.VINTR, unix.SIGTSTP: unix.VSUSP} {
		if modes.Cc[key] != 0 && bytes.IndexByte(keys, modes.Cc[key]) >= 0 {
			t.typed[signal] = time.Now()
		}
	}
	return keys
}

// JustTyped reports whether the user has just pressed the key for SIGINT or SIGTSTP, on lockrun's
// controlling terminal. Had that not been raw, lockrun's whole process group would have got the signal.
func (t *Terminal) JustTyped(signal unix.Signal) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	when := t.typed[signal]
	delete(t.typed, signal)
	mayRead, controlling := t.foreground()
	return mayRead && controlling && time.Since(when) < 2*time.Second
}

// Close waits for the pty's last output and restores the terminal.
func (t *Terminal) Close() {
	if t.master < 0 {
		return
	}
	t.mutex.Lock()
	t.closed = true
	t.mutex.Unlock()
	if t.drained != nil {
		unix.Close(t.peer)
		<-t.drained
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.restore()
}
