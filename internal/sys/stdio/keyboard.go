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
	// modeSettles is how long a program may take to leave canonical mode, as one with a line editor does when it starts.
	// It has longer in the middle of a line, where a null byte could not be taken back.
	modeSettles        = 500 * time.Millisecond
	modeSettlesMidLine = 2 * time.Second
	// longestSleep bounds the time between two checks of a pty, which has no event for an empty queue or a change of mode.
	longestSleep = 50 * time.Millisecond
	// Some line editors, such as irb's, ask the terminal where its cursor is, and wait for the answer.
	cursorQuery, cursorAnswer = "\x1b[6n", "\x1b[1;1R"
)

// Keyboard types input that comes from no terminal into a pty.
//
// Plain writes would not do. A pty in canonical mode cuts a long line, and when a line editor leaves
// that mode, a waiting Ctrl-D turns into a null byte. So a Keyboard looks at what the program is doing.
// One goroutine types, and any may call [Keyboard.Unplug].
type Keyboard struct {
	master, peer int
	unplugged    chan struct{}
	// Unplug makes each method return, now and later.
	Unplug func()

	// queued is how much of the last line may be waiting in the pty, and midLine is whether that line has begun.
	queued  int
	midLine bool
	// rawAt is when the pty was last known not to be in canonical mode.
	rawAt time.Time
	// queries has an item while the cursor query awaits its answer. Until hasEnded, the input may bring one.
	queries    chan struct{}
	hasEnded   bool
	answeredAt time.Time
}

// NewKeyboard returns one for a master that does not block. It keeps a copy of the descriptor until [Keyboard.Close].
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
	k := &Keyboard{master: master, peer: peer, unplugged: make(chan struct{}), rawAt: time.Now(), queries: make(chan struct{}, 1)}
	k.Unplug = sync.OnceFunc(func() { close(k.unplugged) })
	return k, nil
}

// Close follows the last call of the goroutine that types.
func (k *Keyboard) Close() {
	unix.Close(k.peer)
	unix.Close(k.master)
}

// Screen returns a writer for the pty's output, which lets [Keyboard.KeepEnded] answer a cursor query.
func (k *Keyboard) Screen(out io.Writer) io.Writer { return screen{out, k.queries} }

type screen struct {
	out     io.Writer
	queries chan struct{}
}

func (s screen) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte(cursorQuery)) && len(s.queries) == 0 {
		s.queries <- struct{}{}
	}
	return s.out.Write(data)
}

// Write types data. The program gets a long line in pieces.
func (k *Keyboard) Write(data []byte) (written int, err error) {
	if len(k.queries) > 0 && bytes.Contains(data, []byte(cursorAnswer[:2])) { // the caller plays the terminal
		<-k.queries
	}
	for written < len(data) && err == nil {
		keys := data[written:min(len(data), written+max(maxLine-k.queued, 1))]
		if k.queued < maxLine || isControl(keys[0]) {
			err = k.press(keys...)
		} else {
			err = k.continueLine(keys[0])
		}
		written += len(keys)
	}
	return written, err
}

func isControl(key byte) bool { return key < ' ' && key != '\t' || key == 0x7f }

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
	return k.press(key, state.endKey)
}

// End types the end of input, and returns once the program has taken it. Where hasMore reports that
// more input has come, it types the end at once and returns.
func (k *Keyboard) End(hasMore func() bool) error {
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
		keys, midLine := []byte{state.endKey}, k.midLine
		if midLine {
			keys = append(keys, state.endKey) // the first only hands the line over
		} else if missed && state.raw {
			keys = []byte{state.killKey, state.endKey} // some line editors have inserted the null byte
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

// KeepEnded ends the input for each reader in turn, as a pipe without a writer does, until the keyboard is unplugged.
func (k *Keyboard) KeepEnded() {
	k.hasEnded = true
	for pause := longestSleep; k.End(func() bool { return false }) == nil && k.sleep(pause) == nil; {
		// To a pager or an editor Ctrl-D is only a key, which must not be held down.
		if pause *= 2; !k.state().raw {
			pause = longestSleep
		}
	}
}

// ptyState is what the program at the other end of a pty is doing.
type ptyState struct {
	endKey, killKey byte
	raw             bool
	// empty: nothing waits to be read. blocked: a process is waiting in read. settled: canonical mode has lasted.
	empty, blocked, settled bool
	// querying: it has just asked for the cursor, and has put aside, unseen, the input that came before the answer.
	querying bool
}

// isReady reports whether the program has read everything, and will read what comes next in the present mode.
func (s ptyState) isReady() bool { return s.empty && !s.querying && (s.raw || s.blocked || s.settled) }

func (k *Keyboard) state() (s ptyState) {
	s.empty = File(k.peer).Poll(unix.POLLIN, 0)&unix.POLLIN == 0
	s.querying = k.hasEnded && len(k.queries) > 0 || time.Since(k.answeredAt) < modeSettles
	modes, err := unix.IoctlGetTermios(k.master, unix.TCGETS)
	if err != nil {
		return s
	}
	s.endKey, s.killKey = modes.Cc[unix.VEOF], modes.Cc[unix.VKILL]
	if s.raw = modes.Lflag&unix.ICANON == 0; s.raw {
		k.rawAt = time.Now()
		return s
	}
	if s.empty { // a terminal has one reader at a time, so reading no bytes fails only while another waits
		_, err = unix.Read(k.peer, nil)
		s.blocked = errors.Is(err, unix.EAGAIN)
	}
	lasted := time.Since(k.rawAt)
	s.settled = lasted > modeSettlesMidLine || lasted > modeSettles && !k.midLine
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

// sleep ends early to answer a cursor query, and fails once the keyboard is unplugged.
func (k *Keyboard) sleep(duration time.Duration) error {
	var queries chan struct{}
	if k.hasEnded {
		queries = k.queries
	}
	select {
	case <-queries:
		if k.state().raw { // otherwise it was only part of some text
			_, _ = unix.Write(k.master, []byte(cursorAnswer)) // it fails only if the program reads nothing
			k.answeredAt = time.Now()
		}
		return nil
	case <-k.unplugged:
		return io.ErrClosedPipe
	case <-time.After(duration):
		return nil
	}
}
