package gate

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// Synthetic addresses lie in 198.19.240.0/20, which is set aside for benchmarks, and in a private IPv6
// range. They are numbered: first the address that the sandbox's clients have, then those of names.
const (
	clientIndex    = 1
	firstNameIndex = 2
	maxNames       = 4000

	maxQueries     = 64
	maxQuerySize   = 1232
	answerLifetime = 10
)

func nameServer() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 53}), 53)
}

func syntheticAddr(family, index int) netip.Addr {
	if family == unix.AF_INET {
		return netip.AddrFrom4([4]byte{198, 19, 240 | byte(index>>8), byte(index)})
	}
	return netip.AddrFrom16([16]byte{0xfd, 0x6c, 0x6f, 0x63, 0x6b, 0x72, 14: byte(index >> 8), 15: byte(index)})
}

// names gives each name that the sandbox looks up an address of its own, so that an attempt to connect
// says which name is meant. Once all are taken, the oldest is reused.
type names struct {
	mutex   sync.Mutex
	byIndex map[int]string
	byName  map[string]int
	given   int
}

func (n *names) addressOf(name string, family int) netip.Addr {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.given == 0 {
		n.byIndex, n.byName = map[int]string{}, map[string]int{}
	}
	index, known := n.byName[name]
	if !known {
		index = firstNameIndex + n.given%maxNames
		n.given++
		delete(n.byName, n.byIndex[index])
		n.byIndex[index], n.byName[name] = name, index
	}
	return syntheticAddr(family, index)
}

// at returns the name that has an address, or "".
func (n *names) at(addr netip.Addr) string {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	bytes := addr.As16()
	if index := int(bytes[14]&0xf)<<8 | int(bytes[15]); addr == syntheticAddr(familyOf(addr), index) {
		return n.byIndex[index]
	}
	return ""
}

// serveNames answers the sandbox's DNS queries. No query is passed on: for an allowed name, the gate
// makes a lookup of its own with the host's resolver.
func (g *Gate) serveNames(e *egress) {
	ctx, cancel := context.WithCancel(g.alive)
	defer cancel()
	raw, packet, busy := rawOf(e.dns), make([]byte, maxQuerySize), make(chan struct{}, maxQueries)
	for {
		var size int
		var sender unix.Sockaddr
		var err error
		if raw.Read(func(fd uintptr) bool {
			size, sender, err = unix.Recvfrom(int(fd), packet, 0)
			return !wouldBlock(err)
		}) != nil {
			return
		}
		q, ok := parseQuery(packet[:max(size, 0)])
		if !ok {
			continue
		}
		select {
		case busy <- struct{}{}:
		case <-g.closing:
			return
		}
		g.workers.Go(func() {
			reply := q.reply(g.answer(ctx, q, e.hasIPv6()))
			_ = raw.Control(func(fd uintptr) { _ = unix.Sendto(int(fd), reply, 0, sender) })
			<-busy
		})
	}
}

func (g *Gate) answer(ctx context.Context, q query, hasIPv6 bool) (dnsmessage.RCode, netip.Addr) {
	name, family := rule.Canonical(q.Name.String()), q.family()
	if name == "localhost" && family != unix.AF_UNSPEC { // for a root filesystem without /etc/hosts
		if family == unix.AF_INET {
			return dnsmessage.RCodeSuccess, rule.Loopback4()
		}
		return dnsmessage.RCodeSuccess, netip.IPv6Loopback()
	}
	if !g.currentList().Knows(name) {
		if !strings.HasSuffix(name, ".arpa") && family != unix.AF_UNSPEC { // skip the lookups that tools make as a side effect
			g.refuseName(name)
		}
		return dnsmessage.RCodeNameError, netip.Addr{}
	}
	if family == unix.AF_UNSPEC || family == unix.AF_INET6 && !hasIPv6 {
		return dnsmessage.RCodeSuccess, netip.Addr{}
	}
	if err := g.outside.exists(ctx, name); err != nil {
		if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
			return dnsmessage.RCodeNameError, netip.Addr{}
		}
		if ctx.Err() == nil {
			g.reports.fail(event.ResolveFailed{Name: name, Err: err})
		}
		return dnsmessage.RCodeServerFailure, netip.Addr{}
	}
	return dnsmessage.RCodeSuccess, g.names.addressOf(name, family)
}

type query struct {
	header dnsmessage.Header
	dnsmessage.Question
}

func parseQuery(packet []byte) (q query, ok bool) {
	var parser dnsmessage.Parser
	var err error
	if q.header, err = parser.Start(packet); err == nil {
		q.Question, err = parser.Question()
	}
	return q, err == nil && !q.header.Response && q.header.OpCode == 0
}

// family is that of the address that the query asks for, if it asks for one.
func (q query) family() int {
	switch {
	case q.Class == dnsmessage.ClassINET && q.Type == dnsmessage.TypeA:
		return unix.AF_INET
	case q.Class == dnsmessage.ClassINET && q.Type == dnsmessage.TypeAAAA:
		return unix.AF_INET6
	}
	return unix.AF_UNSPEC
}

// reply always fits in 512 bytes, so no client needs DNS over TCP. A question that was parsed can be built.
func (q query) reply(code dnsmessage.RCode, addr netip.Addr) []byte {
	builder := dnsmessage.NewBuilder(nil, dnsmessage.Header{
		ID: q.header.ID, Response: true, Authoritative: true, RecursionDesired: q.header.RecursionDesired, RecursionAvailable: true, RCode: code,
	})
	builder.EnableCompression()
	_ = builder.StartQuestions()
	_ = builder.Question(q.Question)
	_ = builder.StartAnswers()
	if header := (dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: answerLifetime}); addr.Is4() {
		_ = builder.AResource(header, dnsmessage.AResource{A: addr.As4()})
	} else if addr.Is6() {
		_ = builder.AAAAResource(header, dnsmessage.AAAAResource{AAAA: addr.As16()})
	}
	packet, _ := builder.Finish()
	return packet
}
