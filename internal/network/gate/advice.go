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

// Listens reports whether a TCP server listens at an address, in the network that a directory such as /proc/net describes.
func Listens(procNet string, address netip.AddrPort) bool {
	current := listeners{read: time.Now(), addresses: append(readListeners(procNet+"/tcp"), readListeners(procNet+"/tcp6")...)}
	return current.serve(address)
}
