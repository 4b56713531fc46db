package gate

import (
	"context"
	"errors"
	"net"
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
	if g.http == nil || f.isInternal {
		g.relay(ctx, near, far)
		return
	}
	scope := g.http.ScopeOf(f.to)
	isIntercepted := scope.HasRules() || scope.HasSecrets()
	if !isIntercepted && f.neighbour == nil {
		g.relay(ctx, near, far)
		return
	}
	onlyHTTP := scope.HasRules() || f.neighbour != nil && (f.neighbour.Port != 0 || f.to.Port == 80 || f.to.Port == 443)
	protocol := recognize(ctx, near, far, onlyHTTP)
	var refusal event.Refusal
	switch {
	case protocol == intercept.Undecided: // the client has gone
	case protocol == intercept.PlainHTTP, protocol == intercept.TLS && isIntercepted:
		g.serveHTTP(ctx, f, near, far.(net.Conn), intercept.Connection{Scope: scope, IsTLS: protocol == intercept.TLS})
		return
	case protocol == intercept.TLS:
		if name := serverName(ctx, near); name != f.to.Name {
			refusal = event.RefusedOtherServerName(f.to.String(), name)
			break
		}
		g.relay(ctx, near, far)
		return
	case onlyHTTP || !g.leaveUnread(f):
		refusal = event.RefusedNotHTTP(f.to.String())
	default:
		g.relay(ctx, near, far)
		return
	}
	if refusal.Destination != "" {
		g.refuse(netlog.Request, f.to, refusal)
	}
	reset(near)
	_ = far.Close()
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
	c.StaysOnHost = func() bool { return !f.via.isProxied && f.via.addr.IsLoopback() && !g.isPublishedAt(f.to.Port) }
	c.BeforeSecret = sync.OnceFunc(func() { g.noteSecretSent(f.to) })
	g.http.Serve(serving, c)
}

// isPublishedAt reports whether a port of the host's may lead back into the sandbox.
func (g *Gate) isPublishedAt(port uint16) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return slices.ContainsFunc(g.published, func(p *publication) bool { return p.address.Port() == port })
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
