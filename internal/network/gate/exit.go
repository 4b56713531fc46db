package gate

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/network/rule"
)

// exit is what the gate has in the sandbox's network so that connections can leave it.
type exit struct {
	inside *namespace
	routes routes
	// watchers has one for IPv4, and one for IPv6 if the kernel can divert it.
	watchers []*watcher
	dns      *os.File
	// loopback holds the entries that have a routing rule.
	loopback []rule.Rule
}

// openExit readies the sandbox's network for a list. Until one allows something, it is left as it is.
func (g *Gate) openExit(list rule.List) error {
	if g.inside == nil || g.exit == nil && len(list) == 0 {
		return nil
	}
	if g.exit == nil {
		e := &exit{inside: g.inside, routes: -1}
		if err := e.open(); err != nil {
			e.close()
			return fmt.Errorf("--allow-host: %w", err)
		}
		g.exit = e
		for _, w := range e.watchers {
			g.workers.Go(func() { w.each(func(a attempt) { g.consider(e, w, a) }, g.noteUnanswered) })
		}
		g.workers.Go(func() { g.serveNames(e) })
	}
	return g.exit.follow(list)
}

func (e *exit) open() error {
	fd, err := e.inside.bareSocket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	e.routes = routes(fd)
	if err := e.inside.switchOffMPTCP(); err != nil {
		return err
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		client := madeUp(family, clientIndex)
		if err := e.routes.divert(client); err != nil && family == unix.AF_INET6 {
			break // without IPv6 inside, names still lead to IPv6 hosts
		} else if err != nil {
			return err
		}
		w, err := watch(e.inside, client)
		if err != nil {
			return err
		}
		e.watchers = append(e.watchers, w)
	}
	e.dns, err = e.inside.socket(unix.AF_INET, unix.SOCK_DGRAM, 0, func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, attemptBacklog) // a dropped query is asked again
		return os.NewSyscallError("bind the name server", unix.Bind(fd, sockaddr(nameServer())))
	})
	return err
}

func (e *exit) hasIPv6() bool { return len(e.watchers) > 1 }

// follow gives the list's loopback entries their routing rules. They only bring attempts to the
// gate, which checks each against the list.
func (e *exit) follow(list rule.List) error {
	var wanted []rule.Rule
	for _, entry := range list {
		if entry.IsLoopback() && (entry.Range.Addr().Is4() || e.hasIPv6()) {
			wanted = append(wanted, entry)
		}
	}
	// The kernel may take a rule with a port for one without. So if any must go, all do, those with ports first.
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
func (e *exit) stopListening() {
	if e == nil {
		return
	}
	for _, w := range e.watchers {
		_ = w.socket.SetReadDeadline(time.Now())
	}
	_ = e.dns.SetReadDeadline(time.Now())
}

func (e *exit) close() {
	if e == nil {
		return
	}
	for _, w := range e.watchers {
		w.socket.Close()
	}
	e.dns.Close()
	unix.Close(int(e.routes))
}
