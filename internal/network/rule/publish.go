package rule

import (
	"fmt"
	"net/netip"
	"strings"
)

// Publication is one value of --publish.
type Publication struct {
	// Host is where to listen. Its port is 0 for any free one.
	Host netip.AddrPort
	// Port is the one inside.
	Port uint16
	// PortOnly is set if the value did not say where to listen.
	PortOnly bool
}

// ParsePublication reads [ADDRESS:][HOSTPORT:]PORT. The host's port is the same unless it is given;
// given as 0 or left empty, it is any free one.
func ParsePublication(text string) (p Publication, err error) {
	bad := func(cause any) error {
		return fmt.Errorf("%q is not [ADDRESS:][HOSTPORT:]PORT: %v", text, cause)
	}
	if strings.HasSuffix(text, "/udp") {
		return Publication{}, bad("only TCP can be published")
	}
	rest, last := cutLast(strings.TrimSuffix(text, "/tcp"))
	if p.Port, err = ParsePort(last); err != nil {
		return Publication{}, bad(err)
	}
	addr, hostPort := Loopback4(), p.Port
	p.PortOnly = !strings.Contains(text, ":")
	if before, middle := cutLast(rest); !p.PortOnly && strings.Trim(middle, "0123456789") == "" {
		if rest, hostPort = before, 0; middle != "" && middle != "0" {
			if hostPort, err = ParsePort(middle); err != nil {
				return Publication{}, bad(err)
			}
		}
	}
	if rest != "" && rest != "localhost" {
		if addr, err = netip.ParseAddr(unbracket(rest)); err != nil || addr.Zone() != "" || addr.Is6() && rest[0] != '[' {
			return Publication{}, bad("an address is like 0.0.0.0 or [::1]")
		}
	}
	p.Host = netip.AddrPortFrom(addr.Unmap(), hostPort)
	return p, nil
}

func cutLast(text string) (before, last string) {
	colon := strings.LastIndexByte(text, ':')
	return text[:max(colon, 0)], text[colon+1:]
}
