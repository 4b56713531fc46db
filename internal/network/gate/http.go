package gate

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/authority"
	"github.com/lockrun/lockrun/internal/network/intercept"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// Authority returns the one that the sandbox's clients must trust, or nil if the gate reads no requests.
func (g *Gate) Authority() (*authority.Authority, error) {
	if g.http == nil {
		return nil, nil
	}
	return g.http.Authority()
}

// carry serves a connection that is open at both ends: through the HTTP layer if it must, or else untouched.
func (g *Gate) carry(ctx context.Context, f *flow, near *os.File, far stream) {
	var scope intercept.Scope
	if g.http != nil && !f.isInternal {
		scope = g.http.ScopeOf(f.to)
	}
	isIntercepted := scope.HasRules() || scope.HasSecrets()
	if !isIntercepted && f.detour == (detour{}) {
		g.relay(ctx, near, far)
		return
	}
	neighbour := f.detour.neighbour
	if !isIntercepted && neighbour == nil {
		scope.MayName = func(host string) bool { return g.mayName(host, f.to.Port) }
	}
	// A neighbour's rule that names no port is taken to be about the web's usual ports.
	onlyHTTP := scope.TakesOnlyHTTP() || neighbour != nil && (neighbour.Port != 0 || intercept.IsWebPort(f.to.Port))
	switch protocol := recognize(ctx, near, far, onlyHTTP); {
	case protocol == intercept.PlainHTTP, protocol == intercept.TLS && isIntercepted:
		g.serveHTTP(ctx, f, near, far.(net.Conn), intercept.Connection{Scope: scope, IsTLS: protocol == intercept.TLS})
		return
	case protocol == intercept.TLS:
		refusal := g.judgeTLS(ctx, f, near)
		if refusal == nil {
			g.relay(ctx, near, far)
			return
		}
		g.refuse(netlog.Request, f.to, *refusal)
	case !onlyHTTP && g.leaveUnread(f):
		g.relay(ctx, near, far)
		return
	case protocol == intercept.Other:
		g.refuse(netlog.Request, f.to, event.RefusedNotHTTP(f.to.String()))
	}
	reset(near)
	_ = far.Close()
}

// judgeTLS decides whether a possible detour may pass untouched. The gate will see no more of it than the name in its hello.
func (g *Gate) judgeTLS(ctx context.Context, f *flow, near stream) *event.Refusal {
	name, isWhole := serverName(ctx, near)
	switch neighbour := f.detour.neighbour; {
	case !isWhole, neighbour != nil && name != f.to.Name, name != "" && !g.mayName(name, f.to.Port):
		return new(event.RefusedOtherServerName(f.to.String(), name))
	case neighbour != nil && !g.currentList().Names(f.to):
		return new(event.RefusedNeighbour(f.to.String(), neighbour.String()))
	}
	return nil
}

// leaveUnread lets a flow speak another protocol, unless its destination has been sent a secret.
func (g *Gate) leaveUnread(f *flow) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	f.isUnread = true
	return !g.sentSecret[f.to]
}

// noteSecretSent ends what is not read at a destination. That has proved to be a web server, which could return
// the secret to a request that was disguised as another protocol.
func (g *Gate) noteSecretSent(to rule.Destination) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.sentSecret[to] = true
	for _, f := range g.flows {
		if f.isUnread && f.to == to {
			f.cut()
		}
	}
}

func (g *Gate) serveHTTP(ctx context.Context, f *flow, near *os.File, far net.Conn, c intercept.Connection) {
	upstream := &upstream{gate: g, flow: f}
	upstream.first.Store(&far)
	defer upstream.close()
	client, err := net.FileConn(near)
	if err != nil {
		g.reports.fail(event.ConnectFailed{Destination: f.to.String(), Err: err})
		reset(near)
		return
	}
	near.Close()
	serving, stop := context.WithCancel(context.Background())
	defer stop()
	defer context.AfterFunc(ctx, func() {
		reset(client.(stream))
		stop()
	})()
	c.Client, c.Dial = client, upstream.dial
	c.StaysOnHost, c.SandboxGone = !f.via.isProxied && f.via.addr.IsLoopback(), g.closing
	c.LeadsBack = func() bool { return g.isPublishedAt(f.via.addr, f.to.Port) }
	c.BeforeSecret = sync.OnceFunc(func() { g.noteSecretSent(f.to) })
	g.http.Serve(serving, c)
}

// isPublishedAt reports whether an address is the host's, and its port may lead back into the sandbox.
func (g *Gate) isPublishedAt(addr netip.Addr, port uint16) bool {
	g.mutex.Lock()
	isPublished := slices.ContainsFunc(g.published, func(p *publication) bool { return p.address.Port() == port })
	g.mutex.Unlock()
	if !isPublished || addr.IsLoopback() {
		return isPublished
	}
	own, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(own, func(address net.Addr) bool {
		prefix, _ := netip.ParsePrefix(address.String())
		return prefix.Addr() == addr.WithZone("")
	})
}

var errTooManyConnections = errors.New("the sandbox has too many connections open")

// upstream makes the connections for one flow's requests. It needs more than the flow's own if the host closes
// that, or has no HTTP/2 for a client that does.
type upstream struct {
	gate  *Gate
	flow  *flow
	first atomic.Pointer[net.Conn]
	open  atomic.Int32
}

// dial goes the same way as the flow did, so that what was checked for that still holds.
func (u *upstream) dial(ctx context.Context) (net.Conn, func(), error) {
	g := u.gate
	isExtra := u.open.Add(1) > 1
	release := func() {
		if u.open.Add(-1); isExtra {
			g.extraConnections.Add(-1)
		}
	}
	if isExtra && int(g.extraConnections.Add(1)) > g.maxConnections/2 {
		release()
		return nil, nil, errTooManyConnections
	}
	if first := u.first.Swap(nil); first != nil {
		if !hasHungUp((*first).(stream)) {
			return *first, release, nil
		}
		_ = (*first).Close()
	}
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	far, err := g.outside.redial(ctx, u.flow.to, u.flow.via)
	if err != nil {
		release()
		return nil, nil, err
	}
	return far.(net.Conn), release, nil
}

func (u *upstream) close() {
	if first := u.first.Swap(nil); first != nil {
		_ = (*first).Close()
	}
}
