package stdio

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxLine stays under the 4,095 bytes past which a terminal in canonical mode drops the rest of a line.
	maxLine = 4000
	// modeChangeTime is how long a program may take to leave canonical mode, as one with a line editor does when it starts.
	// It has longer in the middle of a line, where a null byte could not be taken back.
	modeChangeTime        = 500 * time.Millisecond
	modeChangeTimeMidLine = 2 * time.Second
	// longestSleep bounds the time between two checks of a pty, which has no event for an empty queue or a change of mode.
	longestSleep = 50 * time.Millisecond
	// Some line editors, such as irb's, ask the terminal where its cursor is, and wait for the answer.
	cursorQuery, cursorAnswer = "\x1b[6n", "\x1b[1;1R"
)

// Keyboard types input from a pipe or a file into a pty.
//
// Plain writes would not do. A pty in canonical mode cuts a long line, and when a line editor leaves
// that mode, a waiting Ctrl-D turns into a null byte. So a Keyboard checks what the program is doing.
// One goroutine types, and any may call [Keyboard.Cancel].
type Keyboard struct {
	master, peer int
	canceled     chan struct{}
	// Cancel makes every call return at once, now and later.
	Cancel func()

	// queued is how much of the last line may be waiting in the pty.
	queued int
	// midLine is set if the last line has begun and has no end yet.
	midLine bool
	// rawAt is when the pty was last known not to be in canonical mode.
	rawAt time.Time
	// queries has an item while a cursor query is unanswered. Until the input has ended, the answer may be part of it.
	queries    chan struct{}
	inputEnded bool
	answeredAt time.Time
}

// NewKeyboard takes a master that does not block. It keeps a copy of the descriptor until [Keyboard.Close].
func NewKeyboard(master int) (*Keyboard, error) {
	master, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	peer, err := openPeer(master)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(peer, true)
	k := &Keyboard{master: master, peer: peer, canceled: make(chan struct{}), rawAt: time.Now(), queries: make(chan struct{}, 1)}
	k.Cancel = sync.OnceFunc(func() { close(k.canceled) })
	return k, nil
}

// Close must come after the last call of the goroutine that types.
func (k *Keyboard) Close() {
	unix.Close(k.peer)
	unix.Close(k.master)
}

// watchOutput wraps the writer of the pty's output, so that the keyboard learns of cursor queries.
func (k *Keyboard) watchOutput(out io.Writer) io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		if bytes.Contains(data, []byte(cursorQuery)) && len(k.queries) == 0 {
			k.queries <- struct{}{}
		}
		return out.Write(data)
	})
}

// Write types data. The program gets a long line in pieces.
func (k *Keyboard) Write(data []byte) (written int, err error) {
	if len(k.queries) > 0 && bytes.Contains(data, []byte(cursorAnswer[:2])) { // the caller answers the query itself
		<-k.queries
	}
	for written < len(data) && err == nil {
		keys := data[written:min(len(data), written+max(maxLine-k.queued, 1))]
		if k.queued < maxLine || isControlKey(keys[0]) {
			err = k.press(keys...)
		} else {
			err = k.continueLine(keys[0])
		}
		written += len(keys)
	}
	return written, err
}

func isControlKey(key byte) bool { return key < ' ' && key != '\t' || key == 0x7f }

// continueLine empties the queue, and types the next key of a long line. In canonical mode a Ctrl-D
// hands over what is queued. It comes after the key, since on an empty line it would end the input.
func (k *Keyboard) continueLine(key byte) error {
	var state ptyState
	err := k.await(func() bool {
		state = k.state()
		return state.isReady()
	})
	if k.queued = 0; err != nil {
		return err
	} else if state.raw {
		return k.press(key)
	}
	return k.press(key, state.eofKey)
}

// SendEOF types the end of input, and returns once the program has taken it. If hasMore reports that
// more input has come, it types the end at once and returns.
func (k *Keyboard) SendEOF(hasMore func() bool) error {
	for missed := false; ; missed = true {
		state, err := k.awaitReader(hasMore)
		if err == nil && k.midLine && state.raw { // a line editor takes Ctrl-D for the end only on an empty line
			if err = k.press('\r'); err == nil {
				state, err = k.awaitReader(hasMore)
			}
		}
		if err != nil {
			return err
		}
		keys, midLine := []byte{state.eofKey}, k.midLine
		if midLine {
			keys = append(keys, state.eofKey) // the first only hands the line over
		} else if missed && state.raw {
			keys = []byte{state.killKey, state.eofKey} // some line editors have inserted the null byte
		}
		err = k.press(keys...)
		if k.queued, k.midLine = 0, false; err != nil || state.raw || state.blocked {
			return err
		}
		// No reader was seen, so the program may yet leave canonical mode, and miss the end.
		err = k.await(func() bool {
			state = k.state()
			return state.raw || state.empty || hasMore()
		})
		if err != nil || !state.raw {
			return err
		}
		k.midLine = midLine
	}
}

// awaitReader returns once the program is ready for more, or more input has come.
func (k *Keyboard) awaitReader(hasMore func() bool) (state ptyState, err error) {
	err = k.await(func() bool {
		if state = k.state(); state.isReady() && state.raw { // a shell that has just read a line leaves raw mode a moment later
			time.Sleep(longestSleep / 2)
			state = k.state()
		}
		return state.isReady() || hasMore()
	})
	return state, err
}

// repeatEOF ends the input for each reader in turn, as a pipe without a writer does, until the keyboard is canceled.
func (k *Keyboard) repeatEOF() {
	k.inputEnded = true
	for pause := longestSleep; k.SendEOF(func() bool { return false }) == nil && k.sleep(pause) == nil; {
		// To a pager or an editor Ctrl-D is only a key, which must not be held down.
		if pause *= 2; !k.state().raw {
			pause = longestSleep
		}
	}
}

// ptyState is what the program at the other end of a pty is doing.
type ptyState struct {
	eofKey, killKey byte
	raw             bool
	// empty is set if nothing waits to be read, and blocked if a process is waiting in read.
	empty, blocked bool
	// stayedCanonical is set once canonical mode has lasted so long that no line editor is likely to start.
	stayedCanonical bool
	// querying is set if the program has just asked for the cursor. It sets aside any input that comes before the answer.
	querying bool
}

// isReady reports whether the program has read everything, and will read what comes next in the present mode.
func (s ptyState) isReady() bool {
	return s.empty && !s.querying && (s.raw || s.blocked || s.stayedCanonical)
}

func (k *Keyboard) state() (s ptyState) {
	s.empty = File(k.peer).Poll(unix.POLLIN, 0)&unix.POLLIN == 0
	s.querying = k.inputEnded && len(k.queries) > 0 || time.Since(k.answeredAt) < modeChangeTime
	modes, err := unix.IoctlGetTermios(k.master, unix.TCGETS)
	if err != nil {
		return s
	}
	s.eofKey, s.killKey = modes.Cc[unix.VEOF], modes.Cc[unix.VKILL]
	if s.raw = modes.Lflag&unix.ICANON == 0; s.raw {
		k.rawAt = time.Now()
		return s
	}
	if s.empty { // a terminal has one reader at a time, so reading no bytes fails only while another waits
		_, err = unix.Read(k.peer, nil)
		s.blocked = errors.Is(err, unix.EAGAIN)
	}
	lasted := time.Since(k.rawAt)
	s.stayedCanonical = lasted > modeChangeTimeMidLine || lasted > modeChangeTime && !k.midLine
	return s
}

func (k *Keyboard) press(keys ...byte) error {
	end := bytes.LastIndexAny(keys, "\r\n")
	if end >= 0 {
		k.queued = 0
	}
	k.queued += len(keys) - end - 1
	k.midLine = k.queued > 0
	for len(keys) > 0 {
		count, err := unix.Write(k.master, keys)
		if err == nil {
			keys = keys[count:]
		} else if errors.Is(err, unix.EAGAIN) {
			File(k.master).Poll(unix.POLLOUT, int(longestSleep.Milliseconds()))
			err = k.sleep(0)
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}

func (k *Keyboard) await(done func() bool) error {
	for pause := longestSleep / 256; !done(); pause = min(2*pause, longestSleep) {
		if err := k.sleep(pause); err != nil {
			return err
		}
	}
	return nil
}

// sleep ends early to answer a cursor query, and fails once the keyboard is canceled.
func (k *Keyboard) sleep(duration time.Duration) error {
	var queries chan struct{}
	if k.inputEnded {
		queries = k.queries
	}
	select {
	case <-queries:
		if k.state().raw { // otherwise it was only part of some text
			_, _ = unix.Write(k.master, []byte(cursorAnswer)) // it fails only if the program reads nothing
			k.answeredAt = time.Now()
		}
		return nil
	case <-k.canceled:
		return io.ErrClosedPipe
	case <-time.After(duration):
		return nil
	}
}
