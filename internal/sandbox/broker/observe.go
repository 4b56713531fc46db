package broker

import (
	"golang.org/x/sys/unix"
)

// Held is a system call that waits while one of [Config.Watchers] examines it. Its arguments in memory
// may change before the kernel carries it out.
type Held struct {
	broker *Broker
	call   *call
}

func observeOnly(observers map[string]func(Held)) map[string]handler {
	handlers := map[string]handler{}
	for name, observe := range observers {
		handlers[name] = func(b *Broker, c *call) (int, error) {
			observe(Held{b, c})
			return 0, errContinue
		}
	}
	return handlers
}

// Thread returns the caller's id on the host.
func (h Held) Thread() int { return int(h.call.tid) }

// Proc returns the path of one of the caller's files in /proc.
func (h Held) Proc(name string) string { return h.call.procPath(name) }

// Int returns an argument.
func (h Held) Int(index int) int { return h.call.int(index) }

// Path returns the string that an argument points to.
func (h Held) Path(index int) (string, error) { return h.call.path(index) }

// Descriptor opens, as O_PATH, the file that the caller has as fd, or with AT_FDCWD its working directory.
func (h Held) Descriptor(fd int) (int, error) { return h.call.descriptor(fd) }

// IsWaiting reports whether the caller still waits and the broker is not being stopped. If so, the thread id
// was not reused, and what was read through it was the caller's.
func (h Held) IsWaiting() bool {
	stopping, _ := unix.Poll([]unix.PollFd{{Fd: int32(h.broker.stop), Events: unix.POLLIN}}, 0)
	return stopping <= 0 && h.broker.checkStillWaiting(h.call) == nil
}
