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
	// A burst of writes ends at a pause of burstGap. After burstTime, or maxPipeSize bytes, the pipes are left
	// to fill, which makes the writer pause. After twice burstTime, the burst ends even without a pause.
	burstGap  = 200 * time.Microsecond
	burstTime = 100 * time.Millisecond
	// minBurstRounds is how often a burst is checked for a pause before its time can run out, as it may on a busy host.
	minBurstRounds = 4
	// mayHaveFilled is how much data may have filled a pipe. It is half the usual size, since small writes waste part of each page.
	mayHaveFilled = 32 << 10
	// ownerIsThread is F_OWNER_TID.
	ownerIsThread = 0
)

// Order reads a command's stdout and stderr, which are two pipes, in the order in which they were written.
//
// A reader that wakes late finds data in both, and cannot tell which came first. With O_ASYNC the kernel
// tells it of each write, though not of its size. So the lines of a burst are matched to its writes:
// see [interleave].
type Order struct {
	// watched are the descriptors by which the signals name the two pipes.
	watched []int
	// signals is a signalfd.
	signals int
	// work is run on the thread that gets the signals. It is nil if that is the caller's own.
	work chan func()
}

// WatchOrder starts to record the writes to two pipes, given by their read ends, which it makes non-blocking.
// The caller must call [Order.Close].
func WatchOrder(pipes []int) (*Order, error) {
	o := &Order{watched: slices.Clone(pipes), signals: -1, work: make(chan func())}
	go func() {
		runtime.LockOSThread()
		defer releaseThread()
		for work := range o.work {
			work()
		}
	}()
	return o.start()
}

// watchOrderHere is [WatchOrder] for a goroutine that goes on to copy the output and to close the Order itself.
// Not handing over to another thread saves about 3% of a short command in a box.
func watchOrderHere(pipes []int) (*Order, error) {
	runtime.LockOSThread()
	return (&Order{watched: slices.Clone(pipes), signals: -1}).start()
}

func releaseThread() {
	// The Go runtime ignores the signals that are still queued when they are unblocked.
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, writeSignals(), nil) // it fails only for bad arguments
	runtime.UnlockOSThread()
}

func (o *Order) start() (_ *Order, err error) {
	if o.onThread(func() { err = o.watch() }); err != nil {
		o.Close()
		return nil, fmt.Errorf("watch the order of the command's output: %w", err)
	}
	return o, nil
}

func (o *Order) onThread(work func()) {
	if o.work == nil {
		work()
		return
	}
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
	if o == nil {
		return
	}
	if unix.Close(o.signals); o.work == nil {
		releaseThread()
	} else {
		close(o.work)
	}
}

// copyUntil copies the two watched pipes in order, for [pump], and then turns their signals off.
func (o *Order) copyUntil(outputs []*Output, buffer []byte, control int, ended func() bool) {
	o.onThread(func() {
		b := burst{scratch: buffer}
		watched := []unix.PollFd{{Fd: int32(control), Events: unix.POLLIN}, {Fd: int32(o.signals), Events: unix.POLLIN}}
		for {
			wait := 0
			if o.copyBurst(&b, outputs) {
				wait = -1
			}
			if _, err := unix.Poll(watched, wait); err == nil && watched[0].Revents != 0 && ended() {
				break
			}
		}
		o.copyBurst(&b, outputs)
		for _, out := range outputs {
			setAsync(out.FD, false)
		}
	})
}

// burst is output that came without a pause.
type burst struct {
	// writes has the index of the stream of each write.
	writes  []byte
	data    [2][]byte
	closed  [2]bool
	scratch []byte
}

// copyBurst copies one burst, and reports whether that ended at a pause. If so, any further output brings a signal.
func (o *Order) copyBurst(b *burst, outputs []*Output) (paused bool) {
	b.writes, b.data, b.closed = b.writes[:0], [2][]byte{b.data[0][:0], b.data[1][:0]}, [2]bool{}
	var unread [2]int
	// A write's data comes just before its signal, so the two agree only after a pause.
	for start, round := time.Now(), 0; !paused && (round < minBurstRounds || time.Since(start) < 2*burstTime); round++ {
		o.readWrites(b)
		for i, out := range outputs {
			if time.Since(start) < burstTime {
				b.read(i, out.FD, maxPipeSize-len(b.data[i]))
			}
			unread[i], _ = unix.IoctlGetInt(out.FD, unix.TIOCINQ) // a stream that has ended has none
		}
		var gap unix.Timespec
		if hasData := len(b.data[0])+len(b.data[1])+unread[0]+unread[1] > 0; hasData && b.closed != [2]bool{true, true} {
			gap = unix.NsecToTimespec(int64(burstGap)) // otherwise no write can be waiting for its signal
		}
		count, err := unix.Ppoll([]unix.PollFd{{Fd: int32(o.signals), Events: unix.POLLIN}}, &gap, nil)
		paused = count == 0 && err == nil
	}
	for i, out := range outputs {
		b.read(i, out.FD, unread[i])
	}
	b.dropFalseWrites()
	interleave(b.writes, b.data, func(i int, data []byte) { outputs[i].write(data) })
	for i, out := range outputs {
		if b.closed[i] {
			out.close()
		}
	}
	return paused
}

// dropFalseWrites drops the signals that stand for no data: closing a pipe sends one, and so does waiting for room in it.
func (b *burst) dropFalseWrites() {
	for i, data := range b.data {
		last := bytes.LastIndexByte(b.writes, byte(i))
		isWaiting := last == len(b.writes)-1 && len(data) > mayHaveFilled && countLines(data) < bytes.Count(b.writes, []byte{byte(i)})
		if last >= 0 && (b.closed[i] || isWaiting) {
			b.writes = slices.Delete(b.writes, last, last+1)
		}
	}
}

func (o *Order) readWrites(b *burst) {
	var infos [64]unix.SignalfdSiginfo
	const size = int(unsafe.Sizeof(infos[0]))
	for count := len(infos) * size; count == len(infos)*size && len(b.writes) < maxPipeSize; {
		count, _ = unix.Read(o.signals, unsafe.Slice((*byte)(unsafe.Pointer(&infos)), len(infos)*size))
		for _, info := range infos[:max(count, 0)/size] {
			if i := slices.Index(o.watched, int(info.Fd)); i >= 0 && info.Signo == uint32(writeSignal) {
				b.writes = append(b.writes, byte(i))
			}
		}
	}
}

// read takes up to left bytes from a stream's pipe.
func (b *burst) read(stream, fd, left int) {
	for fd >= 0 && left > 0 {
		count, err := unix.Read(fd, b.scratch[:min(left, len(b.scratch))])
		if count <= 0 {
			b.closed[stream] = err == nil
			return
		}
		b.data[stream], left = append(b.data[stream], b.scratch[:count]...), left-count
	}
}
