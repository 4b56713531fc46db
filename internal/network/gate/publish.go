package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// acceptPause is the wait after accept has failed, as it does while descriptors are short.
const acceptPause = 100 * time.Millisecond

// publication is a port of the sandbox, and the host's socket that leads to it.
type publication struct {
	// Publication is as it was asked for, and address is where it listens.
	rule.Publication
	address   netip.AddrPort
	listener  *net.TCPListener
	accepting bool
	// open ends with cut, and the port's connections with it.
	open context.Context
	cut  context.CancelFunc
}

// fits reports whether it listens where a value of --publish says.
func (p *publication) fits(wanted rule.Publication) bool {
	return p.address == wanted.Host || wanted.Host == netip.AddrPortFrom(p.address.Addr(), 0)
}

// Publish returns the host's address that reaches a port, given as to --publish, and binds one if
// there is none. Where the value leaves the host's port open and the same one is taken, any will do.
func (g *Gate) Publish(value string) (address string, err error) { return g.publish(value, true) }

func (g *Gate) publish(value string, anyWillDo bool) (address string, err error) {
	wanted, err := rule.ParsePublication(value)
	if err != nil {
		return "", err
	}
	anyWillDo = anyWillDo && wanted.PortOnly
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.closed {
		return "", errClosed
	}
	for _, p := range g.published {
		if p.Port == wanted.Port && (p.fits(wanted) || anyWillDo) {
			return p.address.String(), nil
		}
	}
	listener, err := listen(wanted.Host)
	if err != nil && anyWillDo {
		listener, err = listen(netip.AddrPortFrom(wanted.Host.Addr(), 0))
	}
	if err != nil {
		return "", fmt.Errorf("--publish %s: %w", value, err)
	}
	bound := netip.AddrPortFrom(wanted.Host.Addr(), uint16(listener.Addr().(*net.TCPAddr).Port))
	p := &publication{Publication: wanted, address: bound, listener: listener}
	p.open, p.cut = context.WithCancel(g.alive)
	g.published = append(g.published, p)
	if g.inside != nil {
		g.startAccepting(p)
	}
	return bound.String(), nil
}

// Unpublish closes a port, given as to --publish, and resets its connections. A value with only the port closes it at every address.
// It returns the publications as they were asked for.
func (g *Gate) Unpublish(value string) (closed []rule.Publication, err error) {
	wanted, err := rule.ParsePublication(value)
	if err != nil {
		return nil, err
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.published = slices.DeleteFunc(g.published, func(p *publication) bool {
		if p.Port != wanted.Port || !wanted.PortOnly && !p.fits(wanted) {
			return false
		}
		_ = p.listener.Close()
		p.cut()
		closed = append(closed, p.Publication)
		return true
	})
	if closed == nil {
		return nil, fmt.Errorf("port %s is not published", value)
	}
	return closed, nil
}

// LastInboundTraffic returns when a published port last took a connection or carried data, or the zero time.
func (g *Gate) LastInboundTraffic() time.Time { return *cmp.Or(g.inboundTraffic.Load(), &time.Time{}) }

func (g *Gate) noteInboundTraffic() { g.inboundTraffic.Store(new(time.Now())) }

func listen(address netip.AddrPort) (*net.TCPListener, error) {
	network := "tcp6" // each family alone, or 0.0.0.0 would open IPv6 too
	if address.Addr().Is4() {
		network = "tcp4"
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), network, address.String())
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return nil, fmt.Errorf("listen on %s: %w", address, errno)
	} else if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// Published returns the host's address for each published port: the first, if it has several.
func (g *Gate) Published() map[int]string {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	addresses := map[int]string{}
	for _, p := range g.published {
		if addresses[int(p.Port)] == "" {
			addresses[int(p.Port)] = p.address.String()
		}
	}
	return addresses
}

func (g *Gate) startAccepting(p *publication) {
	if !p.accepting {
		p.accepting = true
		g.workers.Go(func() { g.accept(p) })
	}
}

func (g *Gate) accept(p *publication) {
	for busy := make(chan struct{}, g.maxConnections); ; {
		select {
		case busy <- struct{}{}:
		case <-g.closing:
			return
		}
		far, err := p.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			g.reports.fail(event.AcceptFailed{Port: p.Port, Err: err})
			time.Sleep(acceptPause)
			<-busy
			continue
		}
		g.workers.Go(func() {
			entry := netlog.Entry{Type: netlog.Incoming, Address: far.RemoteAddr().(*net.TCPAddr).IP.String(), Allowed: true}
			g.log.Add(rule.Destination{Addr: p.address.Addr(), Port: p.address.Port()}, entry)
			g.forwardInbound(p.open, far, p.Port)
			<-busy
		})
	}
}

// forwardInbound joins a connection to the server inside, which sees it come from its own loopback.
func (g *Gate) forwardInbound(open context.Context, far stream, port uint16) {
	g.noteInboundTraffic()
	g.mutex.Lock()
	inside := g.inside
	g.mutex.Unlock()
	ctx, cancel := context.WithTimeout(open, connectLimit)
	defer cancel()
	near, err := inside.connectToServer(ctx, netip.AddrPortFrom(rule.Loopback4(), port))
	if errors.Is(err, unix.ECONNREFUSED) {
		near, err = inside.connectToServer(ctx, netip.AddrPortFrom(netip.IPv6Loopback(), port))
	}
	if err != nil {
		reset(far)
		return
	}
	g.relayNoting(open, near, far, g.noteInboundTraffic)
}
