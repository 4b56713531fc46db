package engine

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// Park makes a confined process wait until [Resume] connects to a listening socket, or a signal tells
// it to end. It outlives lockrun.
func (p *Process) Park(listener int) error {
	defer p.Release()
	plan, control := p.plan, len(p.files)
	plan.Doing("wait to be started")
	// The first process of a pid namespace is sent only the signals that it handles or blocks.
	ending := []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}
	var mask uint64
	for _, signal := range ending {
		mask |= 1 << (signal - 1)
	}
	plan.SetSignalMask(unix.SIG_BLOCK, mask)
	signals := plan.Call(unix.SYS_SIGNALFD4, -1, nsexec.Value(plan, mask), 8, unix.SFD_NONBLOCK|unix.SFD_CLOEXEC).Keep()
	if err := p.Sync(); err != nil {
		return err
	}

	socket := plan.Lend(listener)
	watched := nsexec.Value(plan, [2]unix.PollFd{{Events: unix.POLLIN}, {Events: unix.POLLIN}})
	plan.Copy(socket, watched.At(0))
	plan.Copy(signals, watched.At(unsafe.Sizeof(unix.PollFd{})))
	plan.Call(unix.SYS_PPOLL, watched, 2, 0, 0)
	received := nsexec.Value(plan, unix.SignalfdSiginfo{})
	plan.Call(unix.SYS_READ, signals, received, unsafe.Sizeof(unix.SignalfdSiginfo{})).Tolerate(unix.EAGAIN)
	for _, signal := range ending {
		plan.If(received.At(0), -1, int(signal), func() { plan.Call(unix.SYS_EXIT_GROUP, 128+int(signal)) }, nil)
	}

	accepted := plan.Call(unix.SYS_ACCEPT4, socket, 0, 0, unix.SOCK_CLOEXEC).Result()
	plan.Call(unix.SYS_DUP3, accepted, control, unix.O_CLOEXEC)
	plan.Close(socket, accepted, signals)
	plan.SetSignalMask(unix.SIG_UNBLOCK, mask)
	return plan.Send()
}

// Resume takes over a parked process through a socket connected to its listener.
func Resume(socket int) (*Process, error) {
	executor, err := nsexec.Attach(socket)
	if err != nil {
		return nil, fmt.Errorf("reach the container's process: %w", err)
	}
	return newProcess(executor, 0, nil), nil
}
