package stdio

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// writeSignal is a real-time signal, so the kernel queues one for each write, in order.
	writeSignal = unix.Signal(40)
	// A burst of writes ends at a pause of burstGap, or else at burstTime or lastOutputLimit.
	burstGap  = 200 * time.Microsecond
	burstTime = 100 * time.Millisecond
	// burstRounds is how often a reader that a busy host delays may look, whatever the time.
	burstRounds = 4
	// ownerIsThread is F_OWNER_TID.
	ownerIsThread = 0
)

// Order reads a command's stdout and stderr, which are two pipes, in the order in which they were written.
//
// A reader that wakes late finds data in both, and cannot tell which came first. With O_ASYNC the kernel
// tells it of each write, though not of its size. So the lines of a burst are dealt out to its writes,
// which is exact where each write is a line. No line is split, and each stream keeps its own order.
type Order struct {
	// watched are the numbers by which the signals name the two pipes.
	watched []int
	signals int
	// work is run on the thread that gets the signals.
	work chan func()
}

// WatchOrder starts to note the writes to two pipes, given by their read ends, which do not block.
// The caller must call [Order.Close].
func WatchOrder(pipes []int) (*Order, error) {
	o := &Order{watched: slices.Clone(pipes), signals: -1, work: make(chan func())}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		// The Go runtime ignores those that are still queued then.
		defer unix.PthreadSigmask(unix.SIG_UNBLOCK, writeSignals(), nil) //nolint:errcheck // it fails only for bad arguments
		for work := range o.work {
			work()
		}
	}()
	var err error
	if o.onThread(func() { err = o.watch() }); err != nil {
		o.Close()
		return nil, fmt.Errorf("watch the order of the command's output: %w", err)
	}
	return o, nil
}

func (o *Order) onThread(work func()) {
	done := make(chan struct{})
	o.work <- func() {
		defer close(done)
		work()
	}
	<-done
}

func writeSignals() *unix.Sigset_t {
	var set unix.Sigset_t
	set.Val[0] = 1<<(writeSignal-1) | 1<<(unix.SIGIO-1) // SIGIO comes once the queue is full
	return &set
}

func (o *Order) watch() (err error) {
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, writeSignals(), nil); err != nil {
		return err
	}
	if o.signals, err = unix.Signalfd(-1, writeSignals(), unix.SFD_CLOEXEC|unix.SFD_NONBLOCK); err != nil {
		return err
	}
	owner := struct{ kind, id int32 }{ownerIsThread, int32(unix.Gettid())}
	for _, fd := range o.watched {
		setAsync(fd, false) // an earlier watcher may have been killed
		if _, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))); errno != 0 {
			return errno
		}
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(writeSignal)); err != nil {
			return err
		}
		setAsync(fd, true)
	}
	return nil
}

func setAsync(fd int, on bool) {
	flags := unix.O_NONBLOCK
	if on {
		flags |= unix.O_ASYNC
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags) // a stream that has ended needs neither
}

// Close ends the watch. It does nothing to a nil Order.
func (o *Order) Close() {
	if o != nil {
		close(o.work)
		unix.Close(o.signals)
	}
}

// Pump is [Pump] for the streams of the two pipes. On a nil Order, it is that function itself.
func (o *Order) Pump(streams []*Stream, control int, ended func() bool) {
	if o == nil {
		Pump(streams, control, ended)
		return
	}
	o.onThread(func() {
		var b burst
		watched := []unix.PollFd{{Fd: int32(control), Events: unix.POLLIN}, {Fd: int32(o.signals), Events: unix.POLLIN}}
		for {
			wait := 0
			if o.copyBurst(&b, streams) {
				wait = -1
			}
			if _, err := unix.Poll(watched, wait); err == nil && watched[0].Revents != 0 && ended() {
				break
			}
		}
		o.copyBurst(&b, streams)
		for _, s := range streams {
			setAsync(s.FD, false)
			s.copyRest(b.scratch)
		}
	})
}

// burst is output that came without a pause.
type burst struct {
	// writes has the index of the stream of each write.
	writes  []byte
	data    [2][]byte
	scratch []byte
}

// copyBurst reports whether it left the pipes empty.
func (o *Order) copyBurst(b *burst, streams []*Stream) (emptied bool) {
	if b.scratch == nil {
		b.scratch = make([]byte, copySize)
	}
	b.writes, b.data = b.writes[:0], [2][]byte{b.data[0][:0], b.data[1][:0]}
	var closed [2]bool
	// A write's data comes just before its signal, so the two agree only after a pause.
	gap := unix.NsecToTimespec(int64(burstGap))
	for start, round := time.Now(), 0; !emptied && len(b.data[0])+len(b.data[1]) < lastOutputLimit; round++ {
		if round > burstRounds && time.Since(start) > burstTime {
			break
		}
		o.readWrites(b)
		for i, s := range streams {
			closed[i] = closed[i] || b.read(i, s.FD)
		}
		wait := gap
		count, err := unix.Ppoll([]unix.PollFd{{Fd: int32(o.signals), Events: unix.POLLIN}}, &wait, nil)
		emptied = count == 0 && err == nil && max(len(b.data[0]), len(b.data[1])) < lastOutputLimit
	}
	for i := range closed {
		if last := bytes.LastIndexByte(b.writes, byte(i)); closed[i] && last >= 0 { // closing a pipe sends the signal too
			b.writes = slices.Delete(b.writes, last, last+1)
		}
	}
	deal(b.writes, b.data, func(i int, data []byte) { streams[i].write(data) })
	for i, s := range streams {
		if closed[i] {
			s.Close()
		}
	}
	return emptied
}

func (o *Order) readWrites(b *burst) {
	var infos [64]unix.SignalfdSiginfo
	const size = int(unsafe.Sizeof(infos[0]))
	for count := len(infos) * size; count == len(infos)*size && len(b.writes) < lastOutputLimit; {
		count, _ = unix.Read(o.signals, unsafe.Slice((*byte)(unsafe.Pointer(&infos)), len(infos)*size))
		for _, info := range infos[:max(count, 0)/size] {
			if i := slices.Index(o.watched, int(info.Fd)); i >= 0 && info.Signo == uint32(writeSignal) {
				b.writes = append(b.writes, byte(i))
			}
		}
	}
}

// read takes what a stream's pipe holds, and reports whether that has ended.
func (b *burst) read(stream, fd int) (closed bool) {
	for fd >= 0 && len(b.data[stream]) < lastOutputLimit {
		count, err := unix.Read(fd, b.scratch)
		if count <= 0 {
			return err == nil
		}
		b.data[stream] = append(b.data[stream], b.scratch[:count]...)
	}
	return false
}

// deal shares out each stream's lines among its writes, and passes them on in the order of those.
// With more lines than writes, the first write has the extra ones.
func deal(writes []byte, data [2][]byte, pass func(stream int, data []byte)) {
	var lines, total, seen, dealt [2]int
	for i := range data {
		lines[i], total[i] = bytes.Count(data[i], []byte("\n")), bytes.Count(writes, []byte{byte(i)})
		if len(data[i]) > 0 && !bytes.HasSuffix(data[i], []byte("\n")) {
			lines[i]++
		}
		if total[i] == 0 {
			pass(i, data[i])
		}
	}
	for n, i := range writes {
		if seen[i]++; n+1 < len(writes) && writes[n+1] == i {
			continue
		}
		size := len(data[i])
		if seen[i] < total[i] {
			due := max(lines[i]-(total[i]-seen[i]), lines[i]*seen[i]/total[i])
			for size = 0; dealt[i] < due; dealt[i]++ {
				size += bytes.IndexByte(data[i][size:], '\n') + 1
			}
		}
		pass(int(i), data[i][:size])
		data[i] = data[i][size:]
	}
}
