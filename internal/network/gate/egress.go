package gate

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/network/rule"
)

// egress is the routes and sockets in the sandbox's network through which the gate takes outgoing connections.
type egress struct {
	inside *namespace
	routes routes
	// sniffers has one for IPv4, and one for IPv6 if the kernel can divert it.
	sniffers []*sniffer
	dns      *os.File
	// loopback holds the entries that have a routing rule.
	loopback []rule.Rule
}

// openEgress prepares the sandbox's network for an allow-list. It does nothing until a list has an entry.
func (g *Gate) openEgress(list rule.List) error {
	if g.inside == nil || g.egress == nil && list.AllowsNothing() {
		return nil
	}
	if g.egress == nil {
		e := &egress{inside: g.inside, routes: -1}
		if err := e.open(); err != nil {
			e.close()
			return fmt.Errorf("--allow-host: %w", err)
		}
		g.egress = e
		for _, w := range e.sniffers {
			g.workers.Go(func() { w.each(func(a attempt) { g.handleAttempt(e, w, a) }, g.noteLoopbackReset) })
		}
		g.workers.Go(func() { g.serveNames(e) })
	}
	return g.egress.syncLoopbackRules(list)
}

func (e *egress) open() error {
	fd, err := e.inside.bareSocket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	e.routes = routes(fd)
	if err := e.inside.switchOffMPTCP(); err != nil {
		return err
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		client := syntheticAddr(family, clientIndex)
		if err := e.routes.divert(client); err != nil && family == unix.AF_INET6 {
			break // without IPv6 inside, names still lead to IPv6 hosts
		} else if err != nil {
			return err
		}
		w, err := newSniffer(e.inside, client)
		if err != nil {
			return err
		}
		e.sniffers = append(e.sniffers, w)
	}
	e.dns, err = e.inside.socket(unix.AF_INET, unix.SOCK_DGRAM, 0, func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, attemptBacklog) // a dropped query is asked again
		return os.NewSyscallError("bind the name server", unix.Bind(fd, sockaddr(nameServer())))
	})
	return err
}

func (e *egress) hasIPv6() bool { return len(e.sniffers) > 1 }

// syncLoopbackRules gives each loopback entry of the list a routing rule. A rule allows nothing by itself:
// it only brings attempts to the gate, which checks each against the list.
func (e *egress) syncLoopbackRules(list rule.List) error {
	var wanted []rule.Rule
	for _, entry := range list {
		if !entry.Deny && entry.IsLoopback() && (entry.Range.Addr().Is4() || e.hasIPv6()) {
			wanted = append(wanted, entry)
		}
	}
	// When asked to delete a rule without a port, the kernel may delete one that has a port.
	// So if any rule must go, all are deleted, those with ports first.
	if slices.ContainsFunc(e.loopback, func(entry rule.Rule) bool { return !slices.Contains(wanted, entry) }) {
		slices.SortFunc(e.loopback, func(a, b rule.Rule) int { return int(b.Port) - int(a.Port) })
		for ; len(e.loopback) > 0; e.loopback = e.loopback[1:] {
			if err := e.routes.remove(loopbackRule(e.loopback[0])); err != nil {
				return fmt.Errorf("remove the route for %s: %w", e.loopback[0], err)
			}
		}
	}
	for _, entry := range wanted {
		if slices.Contains(e.loopback, entry) {
			continue
		}
		if err := e.routes.add(unix.RTM_NEWRULE, loopbackRule(entry)); err != nil {
			return fmt.Errorf("--allow-host %s: add its route: %w", entry, err)
		}
		e.loopback = append(e.loopback, entry)
	}
	return nil
}

// stopListening ends the loops that read its sockets.
func (e *egress) stopListening() {
	if e == nil {
		return
	}
	for _, w := range e.sniffers {
		_ = w.socket.SetReadDeadline(time.Now())
	}
	_ = e.dns.SetReadDeadline(time.Now())
}

func (e *egress) close() {
	if e == nil {
		return
	}
	for _, w := range e.sniffers {
		w.socket.Close()
	}
	e.dns.Close()
	unix.Close(int(e.routes))
}
