package gate

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	lookupLifetime = answerLifetime * time.Second
	maxLookups     = 256
	maxAddresses   = 32
)

// resolved is an address of a name.
type resolved struct {
	addr  netip.Addr
	class rule.Class
	// isProxied is set if a connection to it goes through a proxy.
	isProxied bool
}

// resolver asks the host's resolver. It keeps answers briefly, since a client's query and each of its
// connections need the same one.
type resolver struct {
	mutex   sync.Mutex
	lookups map[string]*lookup
}

type lookup struct {
	done      chan struct{}
	addresses []resolved
	err       error
}

func (r *resolver) resolve(ctx context.Context, name string) ([]resolved, error) {
	l, kept := r.find(name)
	if !kept {
		return lookUp(ctx, name)
	}
	select {
	case <-l.done:
		return l.addresses, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// find returns the name's lookup, and starts one if there is room to keep it.
func (r *resolver) find(name string) (*lookup, bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if l := r.lookups[name]; l != nil || len(r.lookups) >= maxLookups {
		return l, l != nil
	}
	if r.lookups == nil {
		r.lookups = map[string]*lookup{}
	}
	l := &lookup{done: make(chan struct{})}
	r.lookups[name] = l
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), connectLimit)
		defer cancel()
		l.addresses, l.err = lookUp(ctx, name)
		close(l.done)
		lifetime := lookupLifetime
		if l.err != nil {
			lifetime = time.Second
		}
		time.AfterFunc(lifetime, func() {
			r.mutex.Lock()
			defer r.mutex.Unlock()
			delete(r.lookups, name)
		})
	}()
	return l, true
}

func lookUp(ctx context.Context, name string) ([]resolved, error) {
	if strings.Contains(name, ".") {
		name += "." // the final dot keeps the host's search domains from being tried
	}
	found, err := (&net.Resolver{PreferGo: true}).LookupNetIP(ctx, "ip", name)
	if err != nil {
		return nil, err
	}
	own, err := ownAddresses()
	if err != nil {
		return nil, err
	}
	var addresses []resolved
	for _, addr := range found[:min(len(found), maxAddresses)] {
		addresses = append(addresses, resolved{addr: addr.Unmap(), class: rule.ClassOf(addr, own...)})
	}
	return addresses, nil
}

// ownAddresses returns those of the host's network interfaces. A connection to one would reach the
// host's services from behind its firewall. A public address on the loopback device is left out: it
// is put there for a service to be reached at.
func ownAddresses() (own []netip.Addr, err error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	served, err := (&net.Interface{Index: loopbackIndex}).Addrs()
	if err != nil {
		return nil, err
	}
	for _, address := range all {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil && !slices.ContainsFunc(served, func(other net.Addr) bool { return other.String() == address.String() }) {
			own = append(own, prefix.Addr())
		}
	}
	return own, nil
}
