package gate

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	connectionsCeiling = 2048
	connectLimit       = 30 * time.Second
)

// connectionLimit leaves descriptors for lookups and for the rest of lockrun, so that a sandbox
// cannot keep its list from being changed.
func connectionLimit() int {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // Go has raised it as far as it goes
	spare := min(768, files.Cur/4)
	return int(min(connectionsCeiling, (files.Cur-spare)/maxDials))
}

// flow is a connection from the sandbox, from its first SYN on. The gate's mutex guards it.
type flow struct {
	to rule.Destination
	// via is the address that it leads to. A proxy may choose another of a name's, and the host may know none.
	via       resolved
	connected bool
	detour    detour
	// isUnread is set if its destination has a secret, but it speaks another protocol than HTTP.
	isUnread bool
	// isInternal is set if it goes to a server in the sandbox, so that the allow-list does not apply.
	isInternal bool
	cut        context.CancelFunc
	done       chan struct{}
}

func (f *flow) allowedBy(list rule.List) bool {
	return f.isInternal || list.Allows(f.to) && (!f.via.addr.IsValid() || list.AllowsResolved(f.via.addr, f.via.class, f.to.Port))
}

// handleAttempt refuses an attempt, or starts to forward it.
func (g *Gate) handleAttempt(e *egress, w *sniffer, a attempt) {
	to := rule.Destination{Name: g.names.at(a.to.Addr()), Port: a.to.Port()}
	if to.Name == "" {
		to.Addr = a.to.Addr()
	}
	g.mutex.Lock()
	allowed, full := g.list.Allows(to), len(g.flows) >= g.maxConnections
	if allowed && !full && !g.closed && g.flows[a] == nil {
		ctx, cut := context.WithCancel(g.alive)
		f := &flow{to: to, cut: cut, done: make(chan struct{})}
		g.flows[a] = f
		g.workers.Go(func() {
			defer g.forget(a, f)
			if err := g.forward(ctx, e.inside, a, f); err != nil {
				g.reportDialError(to, err)
				w.refuse(a)
			}
		})
	}
	g.mutex.Unlock()
	if !allowed {
		g.refuseUnlisted(to) // first, so that the user is told before the command can end
		w.refuse(a)
	} else if full {
		g.reports.fail(event.ConnectionLimitReached{Limit: g.maxConnections})
	}
}

func (g *Gate) forget(a attempt, f *flow) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	delete(g.flows, a)
	f.cut()
	close(f.done)
}

// reportDialError tells the user of a failure, unless the client's own ECONNREFUSED already says all.
func (g *Gate) reportDialError(to rule.Destination, err error) {
	if refusal, refused := errors.AsType[refusalError](err); refused {
		g.refuse(netlog.Connection, to, refusal.Refusal)
		return
	}
	g.log.Add(to, netlog.Entry{Type: netlog.Connection, Allowed: true, Error: err.Error()})
	if _, byProxy := errors.AsType[proxyError](err); !errors.Is(err, context.Canceled) && (byProxy || !errors.Is(err, unix.ECONNREFUSED)) {
		g.reports.fail(event.ConnectFailed{Destination: to.String(), Err: err})
	}
}

// forward connects to the destination, and only then lets the client's connect succeed. It returns an
// error if the client is still waiting.
func (g *Gate) forward(ctx context.Context, inside *namespace, a attempt, f *flow) error {
	connecting, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	far, via, isInternal, err := g.dialDestination(connecting, inside, f.to)
	if err != nil {
		return err
	}
	var d detour
	if !isInternal {
		if d, err = g.findDetour(connecting, f.to, via.addr); err != nil {
			reset(far)
			return err
		}
	}
	g.mutex.Lock()
	f.via, f.detour, f.isInternal, f.connected = via, d, isInternal, true
	if !f.allowedBy(g.list) { // the list has changed meanwhile
		f.cut()
	}
	g.mutex.Unlock()
	if err := ctx.Err(); err != nil {
		reset(far)
		return err
	}
	near, err := a.accept(connecting, inside)
	if err != nil {
		reset(far)
		return err
	}
	cancel()
	if entry := (netlog.Entry{Type: netlog.Connection, Allowed: true}); !isInternal {
		if !via.isProxied {
			entry.Address = via.addr.String()
		}
		g.log.Add(f.to, entry)
	}
	g.carry(ctx, f, near, far)
	return nil
}

// dialDestination tries a loopback address in the sandbox first, and then on the host.
func (g *Gate) dialDestination(ctx context.Context, inside *namespace, to rule.Destination) (far stream, via resolved, isInternal bool, err error) {
	if to.Addr.IsLoopback() {
		if far, err = inside.connectToServer(ctx, netip.AddrPortFrom(to.Addr, to.Port)); !errors.Is(err, unix.ECONNREFUSED) {
			return far, via, true, err
		}
	}
	far, via, err = g.outside.dial(ctx, g.currentList(), to)
	return far, via, false, err
}
