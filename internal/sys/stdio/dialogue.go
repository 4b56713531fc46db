package stdio

import (
	"bytes"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// quietTime is how long a terminal must send nothing before its input counts as the user's. A command can print
	// a query, which the terminal answers as if with keys. longestDiscard bounds the wait for a terminal that is never quiet.
	quietTime      = 200 * time.Millisecond
	longestDiscard = 5 * time.Second
	// signalCheckTime is how often a wait for the terminal looks for a signal.
	signalCheckTime = 50 * time.Millisecond
	// resetTerminal undoes what a command could have printed to hide lockrun's text, or to make the terminal send input.
	// It ends an unfinished sequence, makes a soft reset, and turns off the reports of the mouse, the focus and pastes.
	resetTerminal = "\x18\x1b\\\x1b[!p\x1b[0m\x0f\x1b[?7h\x1b[?1000;1002;1003;1004;2004l"
)

// The reasons for which a [Dialogue] gets no answer.
var (
	errNoTerminal   = errors.New("there is no terminal to ask on")
	errInBackground = errors.New("lockrun cannot ask from the background")
	errNoAnswer     = errors.New("there was no answer")
)

// Dialogue asks the user on the caller's terminal, once a sandboxed command has ended. Nothing that was typed
// for the command, and no reply of the terminal to its output, is taken for an answer.
type Dialogue struct {
	file    File
	signals <-chan os.Signal
	// err ends the dialogue.
	err error
}

// OpenDialogue uses the controlling terminal, or else one on stdin. signals are those from [CatchSignals].
func OpenDialogue(signals <-chan os.Signal) (*Dialogue, error) {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil && IsTerminal(0) {
		fd, err = unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return nil, errNoTerminal
	}
	d := &Dialogue{file: File(fd), signals: signals}
	if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil && group != unix.Getpgrp() {
		d.err = errInBackground
	} else if term := os.Getenv("TERM"); term != "" && term != "dumb" {
		_, _ = d.Write([]byte(resetTerminal)) // DiscardInput returns its error
	}
	if err := d.DiscardInput(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close leaves the terminal as it is.
func (d *Dialogue) Close() { unix.Close(int(d.file)) }

// DiscardInput drops what the terminal has sent, and what it goes on to send until it is quiet.
func (d *Dialogue) DiscardInput() error {
	if d.err != nil {
		return d.err
	}
	// In canonical mode, an unfinished line could not be seen to arrive.
	if modes, err := unix.IoctlGetTermios(int(d.file), unix.TCGETS); err == nil {
		bytewise := *modes
		bytewise.Lflag &^= unix.ICANON | unix.ECHO
		bytewise.Cc[unix.VMIN], bytewise.Cc[unix.VTIME] = 1, 0
		_ = unix.IoctlSetTermios(int(d.file), unix.TCSETS, &bytewise)
		defer func() { _ = unix.IoctlSetTermios(int(d.file), unix.TCSETS, modes) }()
	}
	for start := time.Now(); d.err == nil; {
		if unix.IoctlSetInt(int(d.file), unix.TCFLSH, unix.TCIFLUSH) != nil || time.Since(start) > longestDiscard {
			d.err = errNoAnswer
		} else if d.file.Poll(unix.POLLIN, int(quietTime.Milliseconds())) == 0 && !d.handleSignal() {
			break
		}
	}
	return d.err
}

// handleSignal acts on a signal, if one has come, and reports whether one had.
func (d *Dialogue) handleSignal() bool {
	select {
	case signal := <-d.signals:
		switch signal {
		case unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT:
			d.err = errNoAnswer
		case unix.SIGTSTP:
			stopSelf(false)
		}
		return true
	default:
		return false
	}
}

// await reports whether the terminal became ready before the dialogue ended.
func (d *Dialogue) await(event int16) bool {
	for d.err == nil {
		ready := d.file.Poll(event, int(signalCheckTime.Milliseconds())) != 0
		if !d.handleSignal() && ready {
			return true
		}
	}
	return false
}

// Write can be interrupted, so that Ctrl-C ends a long text.
func (d *Dialogue) Write(text []byte) (written int, err error) {
	const piece = 1024
	for written < len(text) && d.await(unix.POLLOUT) {
		count, err := unix.Write(int(d.file), text[written:min(written+piece, len(text))])
		if err == nil {
			written += count
		} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			d.err = errNoAnswer
		}
	}
	return written, d.err
}

// ReadLine fails at the end of input, at a hang-up, and at a signal that asks lockrun to end.
func (d *Dialogue) ReadLine() (string, error) {
	const interruptKey, eofKey = 3, 4 // these arrive only if the terminal is raw
	var line []byte
	for key := make([]byte, 1); d.await(unix.POLLIN); {
		switch count, err := unix.Read(int(d.file), key); {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		case count <= 0, key[0] == interruptKey, key[0] == eofKey:
			d.err = errNoAnswer
		case bytes.ContainsAny(key, "\r\n"):
			return string(line), nil
		default:
			line = append(line, key[0])
		}
	}
	_, _ = unix.Write(int(d.file), []byte("\n")) // the cursor is still behind the question
	return "", d.err
}
