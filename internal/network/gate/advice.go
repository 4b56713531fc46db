package gate

import (
	"net/netip"
	"time"
)

// This file has what --why needs in order to judge a connection that no gate sees.

// IsFiltering reports whether the gate sees the sandbox's outgoing connections, and so reports those that it refuses.
// It is false for a nil gate.
func (g *Gate) IsFiltering() bool {
	if g == nil {
		return false
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.egress != nil
}

// NoteLoopbackAttempt reports at once a connection that the sandbox's loopback is about to refuse. The gate
// itself learns of that only afterwards, when the command may have ended.
func (g *Gate) NoteLoopbackAttempt(to netip.AddrPort) { g.noteLoopbackReset(to) }

// HostListeners knows where the host listens, as of a moment ago. Its zero value is ready to use.
type HostListeners struct{ listeners }

// Serve reports whether a TCP server of the host's listens at an address.
func (l *HostListeners) Serve(address netip.AddrPort) bool { return l.serve(address) }

// Listens reports whether a TCP server listens at an address, in the network that a directory such as /proc/net describes.
func Listens(procNet string, address netip.AddrPort) bool {
	current := listeners{read: time.Now(), addresses: append(readListeners(procNet+"/tcp"), readListeners(procNet+"/tcp6")...)}
	return current.serve(address)
}
