package broker

import (
	"golang.org/x/sys/unix"
)

// Notification is a system call that waits while one of [Config.Watchers] examines it. Its arguments in memory
// may change before the kernel carries it out.
type Notification struct {
	broker *Broker
	call   *call
}

func observeOnly(observers map[string]func(Notification)) map[string]handler {
	handlers := map[string]handler{}
	for name, observe := range observers {
		handlers[name] = func(b *Broker, c *call) (int, error) {
			observe(Notification{b, c})
			return 0, errContinue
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
