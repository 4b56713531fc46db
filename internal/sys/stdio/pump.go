package stdio

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const (
	copySize = 64 << 10
	// maxPipeSize is the most that a pipe can hold, and so the most that an ended command can have left in one.
	maxPipeSize = 1 << 20
)

// Output is one output of a command, and the place that it is copied to.
type Output struct {
	// FD is the end to read. It is closed and set to -1 once the output has ended or To has failed.
	FD int
	To io.Writer
	// Err is the failure of To.
	Err error

	// number is 1 if To leads to lockrun's stdout, and 2 if to its stderr.
	number  int
	onError func()
	// hungUp is set if FD is a pty's master. It is the [Terminal]'s eventfd of that name.
	hungUp int
}

// OpenFDs returns the descriptors of the outputs that have not ended.
func OpenFDs(outputs []*Output) (fds []int) {
	for _, out := range outputs {
		if out.FD >= 0 {
			fds = append(fds, out.FD)
		}
	}
	return fds
}

// PumpInBackground copies outputs, which must not block, until stop is called. If order is not nil, it keeps
// their order. stop waits for what they still hold and leaves them open. It may be called even after an error.
func PumpInBackground(outputs []*Output, order *Order) (stop func(), err error) {
	stopping, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return func() {}, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pump(outputs, order, stopping, func() bool { return true })
	}()
	return func() {
		Notify(stopping)
		<-done
		unix.Close(stopping)
	}, nil
}

// pump copies outputs until ended returns true, which is called whenever control is readable. It then copies
// what they hold. It does not wait for their end, since a process that the command left behind may keep them open.
func pump(outputs []*Output, order *Order, control int, ended func() bool) {
	buffer := make([]byte, copySize)
	if order != nil {
		order.copyUntil(outputs, buffer, control, ended)
	} else {
		copyUntil(outputs, buffer, control, ended)
	}
	for _, out := range outputs {
		for total, count := 0, 1; out.FD >= 0 && count > 0 && total < maxPipeSize; total += count {
			count = out.copyOnce(buffer)
		}
	}
}

func copyUntil(outputs []*Output, buffer []byte, control int, ended func() bool) {
	var watched []unix.PollFd
	for {
		watched = append(watched[:0], unix.PollFd{Fd: int32(control), Events: unix.POLLIN})
		for _, out := range outputs {
			watched = append(watched, out.watched()...)
		}
		if _, err := unix.Poll(watched, -1); err != nil {
			continue
		}
		for i, out := range outputs {
			out.follow(watched[1+2*i:], buffer)
		}
		if watched[0].Revents != 0 && ended() {
			return
		}
	}
}

// copyUntilHangUp copies a pty's output until it ends or the caller's terminal hangs up.
func (o *Output) copyUntilHangUp() {
	for buffer := make([]byte, copySize); o.FD >= 0; {
		watched := o.watched()
		_, _ = unix.Poll(watched, -1)
		o.follow(watched, buffer)
	}
}

// watched returns the two descriptors to poll for [Output.follow].
func (o *Output) watched() []unix.PollFd {
	hungUp := o.hungUp
	if hungUp == 0 || o.FD < 0 {
		hungUp = -1
	}
	return []unix.PollFd{{Fd: int32(o.FD), Events: unix.POLLIN}, {Fd: int32(hungUp), Events: unix.POLLIN}}
}

func (o *Output) follow(polled []unix.PollFd, buffer []byte) {
	if polled[1].Revents != 0 {
		o.close()
	} else if polled[0].Revents != 0 {
		o.copyOnce(buffer)
	}
}

// copyToEnd is for a descriptor that blocks. It saves a poll for each read.
func (o *Output) copyToEnd() {
	for buffer := make([]byte, copySize); o.FD >= 0; {
		o.copyOnce(buffer)
	}
}

// copyOnce makes one read, and returns its size.
func (o *Output) copyOnce(buffer []byte) int {
	count, err := unix.Read(o.FD, buffer)
	if count > 0 {
		o.write(buffer[:count])
	} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
		o.close()
	}
	return max(count, 0)
}

func (o *Output) write(data []byte) {
	if o.Err != nil || len(data) == 0 {
		return
	}
	if _, o.Err = o.To.Write(data); o.Err == nil {
		return
	}
	o.close() // the command then gets SIGPIPE, as it would have from the reader itself
	if o.onError != nil {
		o.onError()
	}
}

func (o *Output) close() {
	CloseAll(o.FD)
	o.FD = -1
}
