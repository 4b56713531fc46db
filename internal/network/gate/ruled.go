package gate

import (
	"context"
	"net/netip"
	"slices"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// maxRuledAddresses bounds how many addresses of hosts with rules the gate remembers.
const maxRuledAddresses = 4096

// checkRuledAddress keeps a host's rules from being avoided by another way to its address. It refuses a connection by
// number. Hosts often share an address, so for another name it returns the host that the client must not ask for.
func (g *Gate) checkRuledAddress(ctx context.Context, to rule.Destination, addr netip.Addr) (neighbour *rule.Rule, err error) {
	if g.http == nil || !addr.IsValid() {
		return nil, nil
	}
	hosts := g.http.RuledHosts()
	if i := slices.IndexFunc(hosts, func(host rule.Rule) bool { return host.Covers(to) }); i >= 0 {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		if len(g.ruledAddresses) < maxRuledAddresses {
			g.ruledAddresses[ruledAddress{hosts[i], addr}] = true
		}
		return nil, nil
	}
	for _, host := range hosts {
		if !host.CoversPort(to.Port) || !g.isAddressOf(ctx, host, netip.AddrPortFrom(addr, to.Port)) {
			continue
		}
		if to.Name == "" || host.Name == "" || host.IsLocalhost() {
			return nil, refusalError{event.RefusedRuledAddress(to.String(), host.String())}
		}
		if neighbour == nil || host.Port != 0 {
			neighbour = &host
		}
	}
	return neighbour, nil
}

type ruledAddress struct {
	host rule.Rule
	addr netip.Addr
}

// isAddressOf reports whether an address is known to lead to a host. For *.suffix, only one that has been used is.
func (g *Gate) isAddressOf(ctx context.Context, host rule.Rule, address netip.AddrPort) bool {
	g.mutex.Lock()
	wasUsed := g.ruledAddresses[ruledAddress{host, address.Addr()}]
	g.mutex.Unlock()
	if wasUsed || host.Beneath {
		return wasUsed
	}
	var known []resolved
	for _, entry := range host.Entries() {
		known = append(known, resolved{addr: entry.Range.Addr()})
	}
	if !known[0].addr.IsValid() {
		ctx, cancel := context.WithTimeout(ctx, proxiedLookupLimit)
		defer cancel()
		known, _ = g.outside.resolver.resolve(ctx, host.Name)
	}
	return slices.ContainsFunc(known, func(r resolved) bool {
		return r.addr == address.Addr() || r.addr.IsLoopback() && address.Addr().IsLoopback() && g.hostListeners.isWildcard(address.Port())
	})
}
