package gate

import (
	"context"
	"net/netip"
	"slices"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// A host that has a rule or a secret, or is denied, could also be reached by its address, or by another name of that.
// This file closes those detours as far as the gate can see them. Many hosts share an address, so it cannot refuse all.

const (
	// maxUsedAddresses bounds how many addresses of hosts with rules or secrets the gate remembers.
	maxUsedAddresses = 4096
	// maxDeniedLookups bounds how many denied names are looked up for a connection by number.
	maxDeniedLookups = 64
)

// detour says what a client must not ask for on a connection.
type detour struct {
	// neighbour is a host with rules at the same address. The client must name no host but its destination.
	neighbour *rule.Rule
	// checksNames is set if the client must not name a host that is denied or has a secret.
	checksNames bool
}

type usedAddress struct {
	host rule.Rule
	addr netip.Addr
}

// findDetour judges a connection that has reached addr, which is invalid if only a proxy knows it.
func (g *Gate) findDetour(ctx context.Context, to rule.Destination, addr netip.Addr) (d detour, err error) {
	if g.http == nil {
		return d, nil
	}
	ctx, cancel := context.WithTimeout(ctx, proxiedLookupLimit)
	defer cancel()
	g.noteUsed(to, addr)
	scope := g.http.ScopeOf(to)
	if scope.HasRules() {
		return d, nil
	}
	if d.neighbour, err = g.neighbourAmong(ctx, g.http.RuledHosts(), to, addr, "--allow-http"); err != nil {
		return d, err
	}
	// What the user has listed by itself is meant to be reached, as the address that a secret's name resolves to may be.
	if scope.HasSecrets() || g.currentList().Names(to) {
		return d, nil
	}
	withSecret, err := g.neighbourAmong(ctx, g.http.SecretHosts(), to, addr, "--secret")
	if err == nil && to.Name == "" {
		_, err = g.neighbourAmong(ctx, g.deniedNames[:min(len(g.deniedNames), maxDeniedLookups)], to, addr, "--deny-host")
	}
	d.checksNames = withSecret != nil || len(g.deniedNames) > 0
	return d, err
}

// mayName reports whether a client may ask for a host on a connection that is meant for another.
func (g *Gate) mayName(host string, port uint16) bool {
	to := rule.Destination{Name: host, Port: port}
	if addr, err := netip.ParseAddr(host); err == nil {
		to = rule.Destination{Addr: addr, Port: port}
	}
	return !slices.ContainsFunc(g.fixed, func(r rule.Rule) bool { return r.Covers(to) })
}

func (g *Gate) noteUsed(to rule.Destination, addr netip.Addr) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, host := range g.http.Hosts() {
		if host.Covers(to) && len(g.usedAddresses) < maxUsedAddresses {
			g.usedAddresses[usedAddress{host, addr}] = true
		}
	}
}

// neighbourAmong returns a host that has the destination's address. It refuses the connection unless both are names.
func (g *Gate) neighbourAmong(ctx context.Context, hosts []rule.Rule, to rule.Destination, addr netip.Addr, option string) (neighbour *rule.Rule, err error) {
	for _, host := range hosts {
		if !addr.IsValid() || !host.CoversPort(to.Port) || !g.isAddressOf(ctx, host, netip.AddrPortFrom(addr, to.Port)) {
			continue
		}
		if to.Name == "" || host.Name == "" || host.IsLocalhost() {
			return nil, refusalError{event.RefusedGuardedAddress(to.String(), host.String(), option)}
		}
		if neighbour == nil || host.Port != 0 {
			neighbour = &host
		}
	}
	return neighbour, nil
}

// isAddressOf reports whether an address is known to lead to a host. For *.suffix, only one that has been used is.
func (g *Gate) isAddressOf(ctx context.Context, host rule.Rule, address netip.AddrPort) bool {
	g.mutex.Lock()
	wasUsed := g.usedAddresses[usedAddress{host, address.Addr()}]
	g.mutex.Unlock()
	if wasUsed || host.Beneath {
		return wasUsed
	}
	var known []resolved
	for _, entry := range host.Entries() {
		known = append(known, resolved{addr: entry.Range.Addr()})
	}
	if !known[0].addr.IsValid() {
		known, _ = g.outside.resolver.resolve(ctx, host.Name)
	}
	return slices.ContainsFunc(known, func(r resolved) bool {
		return r.addr == address.Addr() || r.addr.IsLoopback() && address.Addr().IsLoopback() && g.hostListeners.isWildcard(address.Port())
	})
}
