package gate

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/network/rule"
)

// The routes keep an attempt to connect waiting for the gate. Such an attempt comes from the client
// address, and only the gate's sockets, which are marked, have a route back to it. So neither the
// kernel's reset nor a server inside on the same port can answer. As `ip rule` would print them:
//
//	1: fwmark 1 lookup 7                            the gate's answers
//	2: to CLIENT unreachable                        anyone else's
//	3: to 127.0.0.1 ipproto tcp dport N lookup 7    for each loopback entry of the list
//	4: lookup local                                 the private loopback
//	5: ipproto tcp lookup 7                         everything else
//
// Table 7 holds `local default dev lo src CLIENT`.
const (
	priorityAnswers = iota + 1
	prioritySilence
	priorityHostLoopback
	priorityLocal
	priorityOutward

	gateMark      = 1
	gateTable     = 7
	loopbackIndex = 1
)

// routes is a netlink socket in the sandbox's network.
type routes int

// divert sets up one family, that of the client address.
func (r routes) divert(client netip.Addr) error {
	family := byte(familyOf(client))
	// The rules come first, as a kernel may lack them. Each step leaves the private loopback working.
	for _, rule := range [][]byte{
		routingRule(family, priorityLocal, unix.RT_TABLE_LOCAL, netip.Prefix{}),
		routingRule(family, priorityAnswers, gateTable, netip.Prefix{}, attribute(unix.FRA_FWMARK, uint32(gateMark))),
		routingRule(family, prioritySilence, 0, rule.Only(client)),
		routingRule(family, priorityOutward, gateTable, netip.Prefix{}, attribute(unix.FRA_IP_PROTO, byte(unix.IPPROTO_TCP))),
	} {
		if err := r.add(unix.RTM_NEWRULE, rule); err != nil {
			return fmt.Errorf("add a routing rule (the kernel needs CONFIG_IP_MULTIPLE_TABLES): %w", err)
		}
	}
	address := unix.IfAddrmsg{Family: family, Prefixlen: byte(client.BitLen()), Flags: unix.IFA_F_NODAD, Index: loopbackIndex}
	if err := r.add(unix.RTM_NEWADDR, encode(address), attribute(unix.IFA_LOCAL, client.AsSlice())); err != nil {
		return fmt.Errorf("add the address %s: %w", client, err)
	}
	route := unix.RtMsg{Family: family, Table: gateTable, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL}
	if err := r.add(unix.RTM_NEWROUTE, encode(route), attribute(unix.RTA_OIF, uint32(loopbackIndex)), attribute(unix.RTA_PREFSRC, client.AsSlice())); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	// The kernel's own first rule would find the client address before the rule that silences it.
	if err := r.remove(routingRule(family, 0, unix.RT_TABLE_LOCAL, netip.Prefix{})); err != nil {
		return fmt.Errorf("remove the first routing rule: %w", err)
	}
	return nil
}

// loopbackRule diverts what an entry of the list names on the loopback.
func loopbackRule(entry rule.Rule) []byte {
	match := attribute(unix.FRA_IP_PROTO, byte(unix.IPPROTO_TCP))
	if entry.Port != 0 {
		match = append(match, attribute(unix.FRA_DPORT_RANGE, [2]uint16{entry.Port, entry.Port})...)
	}
	return routingRule(byte(familyOf(entry.Range.Addr())), priorityHostLoopback, gateTable, entry.Range, match)
}

// routingRule looks in a table, or with table 0 makes the destination unreachable.
func routingRule(family byte, priority uint32, table byte, to netip.Prefix, matches ...[]byte) []byte {
	// A rule's header has the layout of a route's, with the action as its type.
	header := unix.RtMsg{Family: family, Table: table, Type: unix.FR_ACT_TO_TBL}
	if table == 0 {
		header.Type = unix.FR_ACT_UNREACHABLE
	}
	if to.IsValid() {
		header.Dst_len = byte(to.Bits())
		matches = append(matches, attribute(unix.FRA_DST, to.Addr().AsSlice()))
	}
	return slices.Concat(encode(header), attribute(unix.FRA_PRIORITY, priority), slices.Concat(matches...))
}

// add and remove are idempotent, so a set-up that failed half way can be tried again.
func (r routes) add(kind uint16, parts ...[]byte) error {
	return r.request(kind, unix.NLM_F_CREATE|unix.NLM_F_EXCL, slices.Concat(parts...), unix.EEXIST)
}

func (r routes) remove(rule []byte) error { return r.request(unix.RTM_DELRULE, 0, rule, unix.ENOENT) }

func (r routes) request(kind, flags uint16, body []byte, tolerated unix.Errno) error {
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags | unix.NLM_F_REQUEST | unix.NLM_F_ACK}
	if _, err := unix.Write(int(r), append(encode(header), body...)); err != nil {
		return err
	}
	var reply [unix.SizeofNlMsghdr + 4]byte // the kernel drops the rest, a copy of the request
	if count, err := unix.Read(int(r), reply[:]); err != nil {
		return err
	} else if count < len(reply) {
		return errors.New("the kernel's reply is cut short")
	}
	if errno := unix.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:]))); errno != 0 && errno != tolerated {
		return errno
	}
	return nil
}

func attribute(kind uint16, value any) []byte {
	data := encode(value)
	return slices.Concat(encode(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(data)), Type: kind}), data, make([]byte, -len(data)&3))
}

// encode takes a value of fixed size.
func encode(value any) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, value)
	return data
}
