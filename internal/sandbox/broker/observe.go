package broker

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/seccomp"
)

// Observer sees calls for --why, and has no say in the answers.
type Observer struct {
	// Verdicts are those of the filter that the command would have had without an observer.
	Verdicts *seccomp.Verdicts
	// See is called while the caller waits. The verdict is final: a refusal by the broker is in it too.
	See func(Notification, seccomp.Verdict)
}

// decideObserved answers as the original filter and its broker would have.
func (b *Broker) decideObserved(c *call) (value int, err error) {
	n := Notification{b, c}
	verdict := b.Observer.Verdicts.Of(n.Call())
	switch {
	case verdict.Skips:
		err = verdict.Errno
	case verdict.Notifies:
		value, err = b.handlers[c.number](b, c)
		verdict.Errno, _ = errors.AsType[unix.Errno](err)
		verdict.Skips = !errors.Is(err, errContinue)
	default:
		err = errContinue
	}
	b.Observer.See(n, verdict)
	return value, err
}

// Notification is a system call that waits while one of [Config.Watchers] or an [Observer] examines it. Its arguments in memory
// may change before the kernel carries it out.
type Notification struct {
	broker *Broker
	call   *call
}

func observeOnly(observers map[string]func(Notification) error) map[string]handler {
	handlers := map[string]handler{}
	for name, observe := range observers {
		handlers[name] = func(b *Broker, c *call) (int, error) {
			return 0, cmp.Or(observe(Notification{b, c}), errContinue)
		}
	}
	return handlers
}

// Thread returns the caller's id on the host.
func (n Notification) Thread() int { return int(n.call.tid) }

// Proc returns the path of one of the caller's files in /proc.
func (n Notification) Proc(name string) string { return n.call.procPath(name) }

// Int returns an argument.
func (n Notification) Int(index int) int { return n.call.int(index) }

// Call returns the call's number and arguments.
func (n Notification) Call() seccomp.Call {
	return seccomp.Call{Number: n.call.number, Args: n.call.args}
}

// Read fills buffer from where an argument points.
func (n Notification) Read(index int, buffer []byte) error {
	return n.call.read(n.call.args[index], buffer)
}

// Path returns the string that an argument points to.
func (n Notification) Path(index int) (string, error) { return n.call.path(index) }

// Descriptor opens, as O_PATH, the file that the caller has as fd, or with AT_FDCWD its working directory.
func (n Notification) Descriptor(fd int) (int, error) { return n.call.descriptor(fd) }

// IsWaiting reports whether the caller still waits and the broker is not being stopped. If so, the thread id
// was not reused, and what was read through it was the caller's.
func (n Notification) IsWaiting() bool {
	stopping, _ := unix.Poll([]unix.PollFd{{Fd: int32(n.broker.stop), Events: unix.POLLIN}}, 0)
	return stopping <= 0 && n.broker.checkStillWaiting(n.call) == nil
}
