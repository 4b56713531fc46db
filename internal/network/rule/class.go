package rule

import (
	"net/netip"
	"slices"
)

// Class is a kind of address. Its value reads well after "resolves to".
type Class string

// A name may lead to a public address. Any other must be on the list itself, and an unusable one cannot be.
const (
	Public    Class = "a public address"
	Loopback  Class = "a loopback address"
	Private   Class = "a private address"
	LinkLocal Class = "a link-local address"
	Reserved  Class = "a reserved address"
	Own       Class = "an address of this host"
	// Unusable addresses name no one host. The kernel takes the unspecified one for loopback.
	Unusable Class = "no host's address"
)

// ClassOf classes an address, given those of the host's own interfaces.
func ClassOf(addr netip.Addr, own ...netip.Addr) Class {
	addr = addr.Unmap().WithZone("")
	within := func(ranges ...string) bool {
		return slices.ContainsFunc(ranges, func(text string) bool { return netip.MustParsePrefix(text).Contains(addr) })
	}
	switch {
	case !addr.IsValid(), addr.IsUnspecified(), addr.IsMulticast(), within("0.0.0.0/8", "255.255.255.255/32"):
		return Unusable
	case addr.IsLoopback():
		return Loopback
	case addr.IsLinkLocalUnicast(), within("168.63.129.16/32"): // Azure serves each machine's secrets there
		return LinkLocal
	case addr.IsPrivate(), within("100.64.0.0/10", "fec0::/10", "64:ff9b:1::/48"): // carrier NAT, site-local, local NAT64
		return Private
	case slices.Contains(own, addr):
		return Own
	case carriedBy(addr).IsValid():
		return ClassOf(carriedBy(addr), own...)
	case within("192.0.0.0/24", "240.0.0.0/4", "2001::/32"), addr.Is6() && !within("2000::/3"):
		return Reserved
	}
	return Public
}

// carriedBy returns the IPv4 address that a translator turns an IPv6 address into, if there is one.
func carriedBy(addr netip.Addr) netip.Addr {
	switch bytes := addr.As16(); {
	case netip.MustParsePrefix("64:ff9b::/96").Contains(addr): // NAT64
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case netip.MustParsePrefix("2002::/16").Contains(addr): // 6to4
		return netip.AddrFrom4([4]byte(bytes[2:]))
	}
	return netip.Addr{}
}
