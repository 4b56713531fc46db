// Package broker enforces what Landlock cannot, for a sandbox without namespaces. The seccomp filter in rules.go
// refuses some system calls outright, and turns others into notifications. The broker, which runs in lockrun,
// answers those. Start reading at [Rules], and then at the table in handlers.go.
//
// A command can change its memory and descriptors while a call waits. So the broker lets the kernel continue a
// call only if the decision rests on register values alone, or if Landlock will check the call anyway. It makes
// any other call itself, on a file that it has opened and checked.
package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/seccomp"
)

// Config is what the broker must know of its sandbox.
type Config struct {
	// InitPid is the ancestor of every process in the sandbox.
	InitPid int
	// Writable are the real paths that the sandbox may change.
	Writable []string
	// Readable are the host's paths that it may only read.
	Readable []string
	// SharedMemory is a descriptor of the directory that stands in for /dev/shm.
	SharedMemory int
	// HasRoom reports whether the file at a path may grow by some bytes.
	HasRoom func(path string, bytes int64) bool
	// Sessions records each session that the command starts.
	Sessions *Sessions
	// Obstacles records what the command is refused.
	Obstacles *Obstacles
	// Network is needed if the filter sends notifications for connect and listen.
	Network Network
	// Watchers, if set, replace all the above but HasRoom. Each sees the system call of its name before the kernel
	// carries it out. If it returns an errno, the call fails with that instead.
	Watchers map[string]func(Notification) error
	// Observer is set if the filter comes from [seccomp.Filter.Observed].
	Observer *Observer
}

// Broker answers the notifications of one seccomp filter.
type Broker struct {
	Config
	listener, stop int
	stopped        chan struct{}
	handlers       map[uint32]handler
}

// handler answers a notification. It returns the call's result, or errContinue, or the errno that the call fails with.
type handler func(b *Broker, c *call) (int, error)

// errContinue has the kernel carry the call out as it was made.
var errContinue = errors.New("continue")

// Start serves a filter's listener until [Broker.Stop]. It takes ownership of the descriptor.
func Start(listener int, config Config) (*Broker, error) {
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		unix.Close(listener)
		return nil, err
	}
	b := &Broker{Config: config, listener: listener, stop: stop, stopped: make(chan struct{}), handlers: map[uint32]handler{}}
	byName := handlers()
	if config.Watchers != nil {
		if byName = observeOnly(config.Watchers); config.HasRoom != nil {
			byName["fallocate"] = handleFallocate
		}
	}
	for name, handle := range byName {
		if number, exists := seccomp.Number(name); exists {
			b.handlers[number] = handle
		}
	}
	// From Linux 6.6 this switches straight between the caller and the broker on one processor, which is faster.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	go b.serve()
	return b, nil
}

// Stop closes the listener, after which every call that needs the broker fails. It does nothing to a nil broker.
func (b *Broker) Stop() {
	if b != nil {
		_, _ = unix.Write(b.stop, []byte{1, 0, 0, 0, 0, 0, 0, 1})
		<-b.stopped
		unix.Close(b.stop)
	}
}

// call is a system call that waits for an answer. It has the layout of the kernel's seccomp_notif.
type call struct {
	id     uint64
	tid    uint32
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// int returns an argument as the kernel reads an int.
func (c *call) int(index int) int { return int(int32(c.args[index])) }

func (b *Broker) serve() {
	defer close(b.stopped)
	defer unix.Close(b.listener)
	polled := []unix.PollFd{{Fd: int32(b.listener), Events: unix.POLLIN}, {Fd: int32(b.stop), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(polled, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if polled[0].Revents&(unix.POLLHUP|unix.POLLNVAL) != 0 || polled[1].Revents != 0 {
			return
		}
		if polled[0].Revents&unix.POLLIN == 0 { // a signal came while the kernel waited for the listener's lock
			continue
		}
		var c call
		if _, err := ioctl(b.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &c); err == nil { // otherwise its caller has died
			b.answer(&c)
		}
	}
}

func (b *Broker) decide(c *call) (int, error) {
	if b.Observer != nil {
		return b.decideObserved(c)
	}
	return b.handlers[c.number](b, c)
}

func (b *Broker) answer(c *call) {
	response := struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: c.id}
	value, err := b.decide(c)
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case err == nil:
		response.value = int64(value)
	case errors.Is(err, errContinue):
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isErrno:
		response.errno = -int32(errno)
	default:
		response.errno = -int32(unix.EPERM)
	}
	_, _ = ioctl(b.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response)
}

// checkStillWaiting proves that the thread id was not reused, and so that what was read from /proc was the caller's.
func (b *Broker) checkStillWaiting(c *call) error {
	_, err := ioctl(b.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id)
	return err
}

// sendDescriptor moves a descriptor to the caller, and returns its number there.
func (b *Broker) sendDescriptor(c *call, fd, openFlags int) (int, error) {
	defer unix.Close(fd)
	return ioctl(b.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &struct {
		id                       uint64
		_, source, _, closeFlags uint32
	}{id: c.id, source: uint32(fd), closeFlags: uint32(openFlags & unix.O_CLOEXEC)})
}

func ioctl[T any](fd int, request uint, argument *T) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(unsafe.Pointer(argument)))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return -1, errno
		}
	}
}
