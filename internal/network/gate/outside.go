package gate

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	// headStart is how long one address of a name is tried alone.
	headStart = 250 * time.Millisecond
	// maxDials is how many are tried at once, and so the most descriptors that a connection takes.
	maxDials = 3
	// proxiedLookupLimit is short because a host that needs a proxy may have no working resolver.
	proxiedLookupLimit = 2 * time.Second
)

// outside connects from the host's network.
type outside struct {
	resolver resolver
	proxies  proxies
}

func newOutside(getenv func(string) string) *outside { return &outside{proxies: readProxies(getenv)} }

// exists fails if an allowed name has no address. A name that goes through a proxy is not checked.
func (o *outside) exists(ctx context.Context, name string) error {
	if o.proxies.mayServe(name) {
		return nil
	}
	_, err := o.resolver.resolve(ctx, name)
	return err
}

// dial connects to a destination that the list allows. For a name it checks the addresses, and then
// connects to those very ones. Its error may be a [Refusal].
func (o *outside) dial(ctx context.Context, list rule.List, to rule.Destination) (stream, resolved, error) {
	proxy := o.proxies.serving(to)
	if to.Name == "" {
		via, err := classify(to.Addr)
		if err != nil {
			return nil, via, err
		} else if !list.AllowsResolved(via.addr, via.class, to.Port) { // * leaves out the host's own
			return nil, via, refusalError{notListed(to)}
		}
		via.isProxied = proxy != nil
		far, err := o.redial(ctx, to, via)
		return far, via, err
	}
	lookup, cancel := ctx, func() {}
	if proxy != nil {
		lookup, cancel = context.WithTimeout(ctx, proxiedLookupLimit)
	}
	addresses, err := o.resolver.resolve(lookup, to.Name)
	cancel()
	refused := func(r resolved) bool { return !list.AllowsResolved(r.addr, r.class, to.Port) }
	allowed := slices.DeleteFunc(slices.Clone(addresses), refused)
	if proxy != nil && (len(allowed) == 0 || !allowed[0].addr.IsLoopback()) {
		if bad := slices.IndexFunc(addresses, refused); bad >= 0 { // the proxy could choose that one
			return nil, resolved{}, refuseResolved(list, to, addresses[bad])
		}
		via := mostInward(allowed)
		via.isProxied = true
		far, err := proxy.tunnel(ctx, to)
		return far, via, err
	}
	if err != nil {
		return nil, resolved{}, err
	}
	if len(allowed) == 0 {
		return nil, resolved{}, refuseResolved(list, to, addresses[0])
	}
	return dialFirst(ctx, allowed, to.Port)
}

// redial connects by a way that has been checked.
func (o *outside) redial(ctx context.Context, to rule.Destination, via resolved) (stream, error) {
	if via.isProxied {
		return o.proxies.serving(to).tunnel(ctx, to)
	}
	far, _, err := dialFirst(ctx, []resolved{via}, to.Port)
	return far, err
}

func classify(addr netip.Addr) (resolved, error) {
	if class := rule.ClassOf(addr); class != rule.Public {
		return resolved{addr: addr, class: class}, nil
	}
	own, err := ownAddresses()
	return resolved{addr: addr, class: rule.ClassOf(addr, own...)}, err
}

// mostInward returns an address that needs an entry of its own on the list, or else the first, if there is one.
func mostInward(addresses []resolved) resolved {
	if i := slices.IndexFunc(addresses, func(r resolved) bool { return r.class != rule.Public }); i >= 0 {
		return addresses[i]
	} else if len(addresses) > 0 {
		return addresses[0]
	}
	return resolved{}
}

func refuseResolved(list rule.List, to rule.Destination, r resolved) error {
	addr, allowHost := r.addr.WithZone(""), ""
	if list.Denies(rule.Destination{Addr: addr, Port: to.Port}) {
		return refusalError{event.RefusedDeniedAddress(to.String(), addr.String())}
	}
	if r.class != rule.Unusable {
		allowHost = rule.Destination{Addr: addr, Port: to.Port}.String()
	}
	return refusalError{event.RefusedResolved(to.String(), addr.String(), string(r.class), allowHost)}
}

// dialFirst tries addresses in turn, the two families alternating, and does not wait long for one
// before it tries the next as well.
func dialFirst(ctx context.Context, addresses []resolved, port uint16) (stream, resolved, error) {
	type outcome struct {
		conn *net.TCPConn
		via  resolved
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes, decided := make(chan outcome), make(chan struct{})
	defer close(decided)
	try := func(via resolved) {
		conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(via.addr, port))
		select {
		case outcomes <- outcome{conn, via, err}:
		case <-decided:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	var firstErr error
	for waiting, running := alternate(addresses), 0; len(waiting) > 0 || running > 0; {
		var next <-chan time.Time
		if len(waiting) > 0 && running < maxDials {
			go try(waiting[0])
			waiting, running, next = waiting[1:], running+1, time.After(headStart)
		}
		select {
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, o.via, nil
			}
			running, firstErr = running-1, cmp.Or(firstErr, o.err)
		case <-next:
		}
	}
	return nil, resolved{}, firstErr
}

// alternate keeps the first address first, and each family's order.
func alternate(addresses []resolved) (mixed []resolved) {
	for rest := slices.Clone(addresses); len(rest) > 0; {
		next := max(0, slices.IndexFunc(rest, func(r resolved) bool { return len(mixed) > 0 && r.addr.Is4() != mixed[len(mixed)-1].addr.Is4() }))
		mixed = append(mixed, rest[next])
		rest = slices.Delete(rest, next, next+1)
	}
	return mixed
}
