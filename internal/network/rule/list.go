package rule

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// MaxRules is how long a list may be.
const MaxRules = 4096

// Destination is where a connection is meant to go: to a name, or else to an address.
type Destination struct {
	Name string
	Addr netip.Addr
	Port uint16
}

// String returns HOST:PORT.
func (d Destination) String() string {
	if d.Name != "" {
		return withPort(d.Name, d.Port)
	}
	return withPort(d.Addr.String(), d.Port)
}

// List allows what any of its rules allows.
type List []Rule

// ParseList reads values of --allow-host. The name localhost stands for its two addresses.
func ParseList(values []string) (list List, err error) {
	if len(values) > MaxRules {
		return nil, fmt.Errorf("%d hosts are given; the limit is %d", len(values), MaxRules)
	}
	for _, value := range values {
		rule, err := ParseRule(value)
		switch {
		case err != nil:
			return nil, err
		case rule.Name == "localhost" && !rule.Beneath:
			list = append(list, Rule{Range: Only(Loopback4()), Port: rule.Port}, Rule{Range: Only(netip.IPv6Loopback()), Port: rule.Port})
		default:
			list = append(list, rule)
		}
	}
	return list, nil
}

// Loopback4 returns 127.0.0.1.
func Loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// IsLoopback reports whether the rule names loopback addresses and no others. A wider range leaves
// them out, so that 0.0.0.0/0 does not open the host's own services.
func (r Rule) IsLoopback() bool {
	return r.Range.Addr().IsLoopback() && r.Range.Bits() >= 8
}

func (r Rule) coversName(name string) bool {
	if r.Beneath {
		return strings.HasSuffix(name, "."+r.Name)
	}
	return name == r.Name
}

func (r Rule) covers(to Destination) bool {
	switch {
	case r.Port != 0 && r.Port != to.Port:
		return false
	case to.Name != "":
		return r.coversName(to.Name)
	}
	return r.Range.Contains(to.Addr) && r.IsLoopback() == to.Addr.IsLoopback()
}

// Knows reports whether a canonical name is allowed on some port.
func (l List) Knows(name string) bool {
	return IsName(name) && slices.ContainsFunc(l, func(r Rule) bool { return r.coversName(name) })
}

// Allows reports whether a destination is on the list. What a name resolves to is for [List.AllowsResolved].
func (l List) Allows(to Destination) bool {
	to.Addr = to.Addr.Unmap()
	if to.Name != "" && !IsName(to.Name) || to.Name == "" && ClassOf(to.Addr) == Unusable {
		return false
	}
	return slices.ContainsFunc(l, func(r Rule) bool { return r.covers(to) })
}

// AllowsResolved reports whether an allowed name may lead to an address of this class.
func (l List) AllowsResolved(addr netip.Addr, class Class, port uint16) bool {
	return class == Public || l.Allows(Destination{Addr: addr, Port: port})
}
