package gate

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/network/rule"
)

// noteLoopbackReset handles a connection that the sandbox's own loopback refused. That is common,
// as when a client waits for its server. It counts as a refusal only if the host does listen there.
func (g *Gate) noteLoopbackReset(address netip.AddrPort) {
	to, port := rule.Destination{Addr: address.Addr(), Port: address.Port()}, address.Port()
	g.mutex.Lock()
	published := slices.ContainsFunc(g.published, func(p *publication) bool { return p.Port == port || p.address.Port() == port })
	// Clients of localhost try ::1 on their way to 127.0.0.1.
	allowed := g.list.Allows(to) || to.Addr.Is6() && g.list.Allows(rule.Destination{Addr: rule.Loopback4(), Port: port})
	g.mutex.Unlock()
	if !published && !allowed && g.hostListeners.serve(address) {
		g.refuseUnlisted(to)
	}
}

// listeners is a recent list of where the host listens.
type listeners struct {
	mutex     sync.Mutex
	read      time.Time
	addresses []netip.AddrPort
}

func (l *listeners) current() []netip.AddrPort {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if time.Since(l.read) > time.Second {
		l.addresses, l.read = append(readListeners("/proc/net/tcp"), readListeners("/proc/net/tcp6")...), time.Now()
	}
	return l.addresses
}

// isWildcard reports whether one server has a port on all addresses.
func (l *listeners) isWildcard(port uint16) bool {
	return slices.ContainsFunc(l.current(), func(bound netip.AddrPort) bool { return bound.Port() == port && bound.Addr().IsUnspecified() })
}

func (l *listeners) serve(address netip.AddrPort) bool {
	return slices.ContainsFunc(l.current(), func(bound netip.AddrPort) bool {
		addr := bound.Addr().Unmap()
		return bound.Port() == address.Port() && (addr == address.Addr() || addr.IsUnspecified() && (addr.Is6() || address.Addr().Is4()))
	})
}

func readListeners(path string) (found []netip.AddrPort) {
	table, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer table.Close()
	lines := bufio.NewScanner(table)
	for lines.Scan(); lines.Scan(); { // after the heading
		address, listens := parseListener(lines.Text())
		if !listens { // they come first
			break
		}
		found = append(found, address)
	}
	return found
}

// parseListener reads a line such as "0: 0100007F:1538 00000000:0000 0A ...".
func parseListener(line string) (netip.AddrPort, bool) {
	fields := strings.Fields(line)
	if len(fields) < 4 || fields[3] != "0A" {
		return netip.AddrPort{}, false
	}
	addrText, portText, _ := strings.Cut(fields[1], ":")
	words, _ := hex.DecodeString(addrText)
	for at := 0; at+4 <= len(words); at += 4 {
		binary.NativeEndian.PutUint32(words[at:], binary.BigEndian.Uint32(words[at:]))
	}
	addr, ok := netip.AddrFromSlice(words)
	port, err := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(addr, uint16(port)), ok && err == nil
}
