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
func (d Destination) String() string { return withPort(d.Host(), d.Port) }

// Host returns the name or the address.
func (d Destination) Host() string {
	if d.Name != "" {
		return d.Name
	}
	return d.Addr.String()
}

// List allows what one of its rules allows, unless another denies it.
type List []Rule

// ParseList reads values of --allow-host.
func ParseList(values []string) (list List, err error) {
	if len(values) > MaxRules {
		return nil, fmt.Errorf("%d hosts are given; the limit is %d", len(values), MaxRules)
	}
	for _, value := range values {
		rule, err := ParseRule(value)
		if err != nil {
			return nil, err
		}
		list = append(list, rule.Entries()...)
	}
	return list, nil
}

// ParseDenied reads values of --deny-host.
func ParseDenied(values []string) (List, error) {
	list, err := ParseList(values)
	for i := range list {
		list[i].Deny = true
	}
	return list, err
}

// Entries returns the rule as a list has it. The name localhost stands for its two addresses.
func (r Rule) Entries() List {
	if r.IsLocalhost() {
		return List{{Range: Only(Loopback4()), Port: r.Port}, {Range: Only(netip.IPv6Loopback()), Port: r.Port}}
	}
	return List{r}
}

// IsLocalhost reports whether the rule was written with the name localhost.
func (r Rule) IsLocalhost() bool { return r.Name == "localhost" && !r.Beneath }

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
	return r.Any || name == r.Name
}

// CoversPort reports whether the rule is for that port, or for all.
func (r Rule) CoversPort(port uint16) bool { return r.Port == 0 || r.Port == port }

// Covers reports whether the rule is about a destination.
func (r Rule) Covers(to Destination) bool {
	switch {
	case !r.CoversPort(to.Port):
		return false
	case to.Name != "":
		return r.coversName(to.Name)
	case r.IsLocalhost():
		return to.Addr == Loopback4() || to.Addr == netip.IPv6Loopback()
	case r.Deny:
		return r.Any || r.Range.Contains(to.Addr.WithZone("")) || r.Range.Contains(carriedBy(to.Addr))
	case r.Any:
		return ClassOf(to.Addr) == Public
	}
	return r.Range.Contains(to.Addr) && r.IsLoopback() == to.Addr.IsLoopback()
}

// AllowsNothing reports whether the list has no rule that allows.
func (l List) AllowsNothing() bool {
	return !slices.ContainsFunc(l, func(r Rule) bool { return !r.Deny })
}

// Knows reports whether a canonical name is allowed on some port.
func (l List) Knows(name string) bool {
	return IsName(name) && slices.ContainsFunc(l, func(r Rule) bool {
		return !r.Deny && r.coversName(name) && !l.Denies(Destination{Name: name, Port: r.Port})
	})
}

// Denies reports whether --deny-host names a destination. With port 0, it must do so for all ports.
func (l List) Denies(to Destination) bool {
	to.Addr = to.Addr.Unmap()
	return slices.ContainsFunc(l, func(r Rule) bool { return r.Deny && r.Covers(to) })
}

// Allows reports whether a destination is on the list. The address that it leads to is for [List.AllowsResolved].
func (l List) Allows(to Destination) bool {
	to.Addr = to.Addr.Unmap()
	if to.Name != "" && !IsName(to.Name) || to.Name == "" && ClassOf(to.Addr) == Unusable {
		return false
	}
	return !l.Denies(to) && slices.ContainsFunc(l, func(r Rule) bool { return r.Covers(to) })
}

// AllowsResolved reports whether an allowed destination may lead to an address of this class.
func (l List) AllowsResolved(addr netip.Addr, class Class, port uint16) bool {
	to := Destination{Addr: addr.Unmap(), Port: port}
	if class == Unusable || l.Denies(to) {
		return false
	}
	return class == Public || slices.ContainsFunc(l, func(r Rule) bool { return !r.Any && r.Covers(to) })
}

// Names reports whether the list has an entry for that very name or address, and not just a wildcard or a range.
func (l List) Names(to Destination) bool {
	return slices.ContainsFunc(l, func(r Rule) bool {
		return !r.Deny && !r.Any && !r.Beneath && (r.Name != "" || r.Range.IsSingleIP()) && r.Covers(to)
	})
}
