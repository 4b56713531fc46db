package gate

import (
	"cmp"
	"context"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	tcpHeaderSize = 20
	tcpSequenceAt = 4
	tcpFlagsAt    = 13
	flagSYN       = 0x02
	flagRST       = 0x04
	flagACK       = 0x10

	// attemptBacklog is a receive buffer for the SYNs of a few thousand clients; the host may cap it. A client
	// whose SYN is dropped sends it again.
	attemptBacklog = 4 << 20
)

// attempt is a SYN from the sandbox, whose sender is waiting for an answer.
type attempt struct {
	from, to netip.AddrPort
	sequence uint32
}

// sniffer is a raw socket that sees the attempts of one address family.
type sniffer struct {
	client netip.Addr
	socket *os.File
}

func newSniffer(inside *namespace, client netip.Addr) (*sniffer, error) {
	socket, err := inside.socket(familyOf(client), unix.SOCK_RAW, unix.IPPROTO_TCP, func(fd int) error {
		filter := synFilter(client)
		err := cmp.Or(
			unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, attemptBacklog),
			makeTransparent(fd))
		if client.Is6() { // an IPv6 raw socket does not get the IP header
			err = cmp.Or(err, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1))
		}
		return err
	})
	return &sniffer{client, socket}, err
}

// makeTransparent lets a socket send from any address, and gives it the route to the client address.
func makeTransparent(fd int) error {
	level, option := unix.IPPROTO_IP, unix.IP_TRANSPARENT
	if family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_TRANSPARENT
	}
	return cmp.Or(unix.SetsockoptInt(fd, level, option, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, gateMark))
}

// synFilter is a socket filter that passes SYNs from the client address, and the resets with which the
// kernel answers a SYN. It compares only the last four bytes of the address.
func synFilter(client netip.Addr) []unix.SockFilter {
	const networkHeader = 1<<32 - 0x100000 // SKF_NET_OFF
	findTCP, sourceEnd := unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}, uint32(16)
	if client.Is6() {
		findTCP, sourceEnd = unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_IMM}, 24
	}
	source := client.As16()
	return []unix.SockFilter{
		findTCP,
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: tcpFlagsAt},
		{Code: unix.BPF_ALU | unix.BPF_AND, K: flagSYN | flagRST | flagACK},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: flagSYN, Jf: 2},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: networkHeader + sourceEnd - 4},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: binary.BigEndian.Uint32(source[12:]), Jt: 3, Jf: 4},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: flagRST | flagACK, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_IND, K: tcpSequenceAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 0, Jf: 1},
		{Code: unix.BPF_RET, K: 1 << 16},
		{Code: unix.BPF_RET},
	}
}

// each calls waiting for every attempt that needs an answer, and unanswered for each that the sandbox's
// loopback refused. Once the socket's deadline passes, it drains the queued packets and returns.
func (w *sniffer) each(waiting func(attempt), unanswered func(netip.AddrPort)) {
	packet, control := make([]byte, 128), make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
	next := func(fd uintptr) (found bool) {
		size, controlSize, _, sender, err := unix.Recvmsg(int(fd), packet, control, 0)
		if err != nil {
			return !wouldBlock(err)
		}
		switch a, flags := parseSegment(addrPort(sender).Addr(), packet[:size], control[:controlSize]); {
		case flags == flagSYN && a.from.Addr() == w.client:
			waiting(a)
		case flags == flagRST|flagACK && a.from.Addr().IsLoopback() && a.to.Addr().IsLoopback():
			unanswered(a.from)
		}
		return true
	}
	raw := rawOf(w.socket)
	for raw.Read(next) == nil {
	}
	_ = raw.Control(func(fd uintptr) {
		for left := connectionsCeiling; left > 0 && next(fd); left-- {
		}
	})
}

// parseSegment reads an IPv4 packet, or the TCP part of an IPv6 one with its IPV6_PKTINFO. One that
// is malformed has no flags.
func parseSegment(from netip.Addr, packet, control []byte) (a attempt, flags byte) {
	var to netip.Addr
	switch {
	case from.Is4() && len(packet) >= 20 && len(packet) >= int(packet[0]&0xf)*4:
		to, packet = netip.AddrFrom4([4]byte(packet[16:])), packet[int(packet[0]&0xf)*4:]
	case from.Is6() && len(control) >= unix.CmsgLen(unix.SizeofInet6Pktinfo):
		to = netip.AddrFrom16([16]byte(control[unix.CmsgLen(0):]))
	}
	if !to.IsValid() || to.Is4In6() || len(packet) < tcpHeaderSize || binary.BigEndian.Uint16(packet[2:]) == 0 {
		return attempt{}, 0
	}
	return attempt{
		from:     netip.AddrPortFrom(from, binary.BigEndian.Uint16(packet)),
		to:       netip.AddrPortFrom(to, binary.BigEndian.Uint16(packet[2:])),
		sequence: binary.BigEndian.Uint32(packet[tcpSequenceAt:]),
	}, packet[tcpFlagsAt] & (flagSYN | flagRST | flagACK)
}

// refuse makes the client's connect fail with ECONNREFUSED. If the reset is lost, the client asks again.
func (w *sniffer) refuse(a attempt) {
	var source []byte
	if to := a.to.Addr(); to.Is4() {
		source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: to.As4()})
	} else {
		source = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: to.As16(), Ifindex: loopbackIndex})
	}
	_ = rawOf(w.socket).Control(func(fd uintptr) {
		_ = unix.Sendmsg(int(fd), a.reset(), source, sockaddr(netip.AddrPortFrom(w.client, 0)), 0)
	})
}

func (a attempt) reset() []byte {
	segment := make([]byte, tcpHeaderSize)
	binary.BigEndian.PutUint16(segment, a.to.Port())
	binary.BigEndian.PutUint16(segment[2:], a.from.Port())
	binary.BigEndian.PutUint32(segment[8:], a.sequence+1)
	segment[12], segment[tcpFlagsAt] = tcpHeaderSize/4<<4, flagRST|flagACK

	sum := uint32(unix.IPPROTO_TCP + tcpHeaderSize)
	for word := range slices.Chunk(slices.Concat(a.to.Addr().AsSlice(), a.from.Addr().AsSlice(), segment), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	binary.BigEndian.PutUint16(segment[16:], ^uint16(sum))
	return segment
}

// accept makes the client's connect succeed, and returns the other end. It connects back from the
// address that the client asked for, which TCP takes as a simultaneous open. So the gate has no
// listener, and keeps no port from a server inside.
func (a attempt) accept(ctx context.Context, inside *namespace) (*os.File, error) {
	return inside.connect(ctx, a.from, func(fd int) error {
		// In repair mode a socket can bind a port on which another listens.
		return cmp.Or(makeTransparent(fd),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON),
			unix.Bind(fd, sockaddr(a.to)),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	})
}
