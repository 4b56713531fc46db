package broker

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Network checks addresses, which Landlock's port rules cannot. A second thread can change the address after the
// check, so this stops mistakes and not attacks. The run reports that as degraded.
type Network interface {
	MayConnect(netip.AddrPort) bool
	MayListen() bool
}

func handleConnect(b *Broker, c *call) (int, error) {
	address := make([]byte, min(max(c.int(2), 0), unix.SizeofSockaddrInet6))
	if err := c.read(c.args[1], address); err != nil {
		return 0, err
	}
	if to, isIP := ParseSockaddr(address); isIP && (b.Network == nil || !b.Network.MayConnect(to)) {
		return 0, unix.EACCES
	}
	return 0, errContinue
}

// ParseSockaddr reads the address of an IP socket.
func ParseSockaddr(address []byte) (to netip.AddrPort, isIP bool) {
	if len(address) < unix.SizeofSockaddrInet4 {
		return to, false
	}
	family, port := binary.NativeEndian.Uint16(address), binary.BigEndian.Uint16(address[2:])
	switch {
	case family == unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address[4:])), port), true
	case family == unix.AF_INET6 && len(address) >= 24: // the scope is optional
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(address[8:])), port), true
	}
	return to, false
}

func handleListen(b *Broker, c *call) (int, error) {
	if b.Network != nil && b.Network.MayListen() {
		return 0, errContinue
	}
	protocol := make([]byte, 32)
	if _, err := unix.Getxattr(c.procPath("fd/"+strconv.Itoa(c.int(0))), "system.sockprotoname", protocol); err != nil || !strings.HasPrefix(string(protocol), "UNIX") {
		return 0, unix.EACCES
	}
	return 0, errContinue
}
