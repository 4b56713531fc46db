// Package lookups finds the names that a sandbox without a name server tried to look up.
//
// The kernel answers a query to a closed port with an ICMP error that quotes the query. A raw socket in the
// sandbox's network gets a copy of that error. So the command sees no difference, and other traffic costs nothing.
package lookups

import (
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// Port is that of DNS.
const Port = 53

// maxPackets bounds one poll, which a sandbox that keeps sending could otherwise hold for ever.
const maxPackets = 1024

// Listener serves one sandbox. A nil one, or one whose set-up steps have not run, finds nothing.
type Listener struct {
	mutex       sync.Mutex
	socket      int
	isOpen      bool
	subscribers []Subscriber
}

// Subscriber is told of every name, since a packet does not say whose it is.
type Subscriber interface{ SeeLookup(name string) }

// AddSetupSteps adds steps for an executor that has every capability in the new network namespace.
func (l *Listener) AddSetupSteps(plan *nsexec.Plan) {
	plan.Doing("open a socket for --why")
	// A security module may refuse raw sockets. That must not keep a box from starting.
	open := plan.Call(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_ICMP)
	open.Tolerate(unix.EPERM, unix.EACCES, unix.EAFNOSUPPORT, unix.EPROTONOSUPPORT)
	socket := open.Result()
	plan.FetchFileIfAny(socket, func(fd int) error {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.socket, l.isOpen = fd, true
		return nil
	})
	plan.Call(unix.SYS_CLOSE, socket).Tolerate(unix.EBADF)
}

// Close may be called again.
func (l *Listener) Close() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isOpen {
		unix.Close(l.socket)
		l.isOpen = false
	}
}

// Subscribe has a subscriber told of the lookups from now on.
func (l *Listener) Subscribe(subscriber Subscriber) {
	l.pollAnd(func() { l.subscribers = append(l.subscribers, subscriber) })
}

// Unsubscribe tells the subscriber of the last lookups first.
func (l *Listener) Unsubscribe(subscriber Subscriber) {
	l.pollAnd(func() {
		l.subscribers = slices.DeleteFunc(l.subscribers, func(other Subscriber) bool { return other == subscriber })
	})
}

// Poll tells the subscribers of the lookups since the last call. The socket holds a few hundred.
func (l *Listener) Poll() { l.pollAnd(func() {}) }

func (l *Listener) pollAnd(then func()) {
	if l == nil {
		return
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var packet [1024]byte
	for left := maxPackets; l.isOpen && left > 0; left-- {
		size, err := unix.Read(l.socket, packet[:])
		if err != nil {
			break
		}
		if name := queriedName(packet[:size]); name != "" {
			for _, subscriber := range l.subscribers {
				subscriber.SeeLookup(name)
			}
		}
	}
	then()
}

// queriedName returns the host's name in the query that an ICMP packet calls undeliverable, or "".
func queriedName(packet []byte) string {
	const icmpHeaderSize, udpHeaderSize, unreachable = 8, 8, 3
	icmp := payloadOf(packet, unix.IPPROTO_ICMP)
	if len(icmp) < icmpHeaderSize || icmp[0] != unreachable {
		return ""
	}
	udp := payloadOf(icmp[icmpHeaderSize:], unix.IPPROTO_UDP)
	if len(udp) < udpHeaderSize || binary.BigEndian.Uint16(udp[2:]) != Port {
		return ""
	}
	var parser dnsmessage.Parser
	if _, err := parser.Start(udp[udpHeaderSize:]); err != nil {
		return ""
	}
	question, err := parser.Question()
	if err != nil || question.Type != dnsmessage.TypeA && question.Type != dnsmessage.TypeAAAA {
		return ""
	}
	if name := rule.Canonical(question.Name.String()); rule.IsName(name) {
		return name
	}
	return ""
}

// payloadOf returns what an IPv4 packet of a protocol carries, or nil.
func payloadOf(packet []byte, protocol byte) []byte {
	const smallestHeader, protocolAt = 20, 9
	if len(packet) < smallestHeader || packet[protocolAt] != protocol {
		return nil
	}
	return packet[min(int(packet[0]&0xf)*4, len(packet)):]
}
