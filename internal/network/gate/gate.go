// Package gate is the way in and out of a sandbox's private network.
//
// That network has only a loopback device, so nothing leaves it unless the gate carries it. The gate
// answers its DNS queries, sees each attempt to connect, makes the allowed ones itself from the host's
// network, and relays the bytes. docs/network.md has the whole design.
package gate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/intercept"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// Config is what a policy asks of the network.
type Config struct {
	// Allow, Deny and Publish hold the values of --allow-host, --deny-host and --publish.
	Allow, Deny, Publish []string
	HTTP                 intercept.Config
	// OpenLog, if set, opens the file of --net-log. It is called once the set-up steps have run.
	OpenLog func() (*os.File, error)
	// Changeable is set if [Gate.Allow] and [Gate.Publish] may be called later, as for a box.
	Changeable bool
	// Events gets an [event.Refusal] for each refused destination, and an event for each failure that the sandbox
	// sees only as a failed connection. It gets each once, and one at a time.
	Events event.Sink
}

// closingLimit is how long the last of the sandbox's data may take to leave.
const closingLimit = 10 * time.Second

// Gate serves one network namespace. Any goroutine may call its methods.
type Gate struct {
	changeable bool
	reports    *reporter
	log        *netlog.Log
	openLog    func() (*os.File, error)
	// http is nil if no host has a secret or a rule, and no name is denied.
	http *intercept.Interceptor
	// fixed are the entries that [Gate.Allow] keeps: the hosts with a secret or a rule, and the denied ones.
	fixed, deniedNames rule.List
	outside            *outside
	names              names
	pipes              pipePool
	hostListeners      listeners
	// maxConnections limits the outgoing connections, and separately those to each published port. Further ones wait.
	maxConnections int
	// extraConnections counts those that the HTTP layer has open beyond one for each flow.
	extraConnections atomic.Int32
	// inboundTraffic is when a published port last took a connection or carried data.
	inboundTraffic atomic.Pointer[time.Time]
	// closing is closed once the sandbox is gone. alive ends closingLimit later, or when all its data has left.
	closing chan struct{}
	alive   context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	mutex sync.Mutex
	list  rule.List
	// inside is set once the set-up steps have run, and egress once the allow-list has had an entry.
	inside    *namespace
	egress    *egress
	flows     map[attempt]*flow
	published []*publication
	closed    bool
	// openErr is why the gate could not begin to serve.
	openErr error
	// sentSecret has the destinations that have been sent one.
	sentSecret map[rule.Destination]bool
	// usedAddresses has those at which hosts with a secret or a rule have been reached.
	usedAddresses map[usedAddress]bool
}

var errClosed = errors.New("the sandbox's network is closed")

// Open binds the published ports. Nothing has started yet.
func Open(config Config) (*Gate, error) {
	list, err := rule.ParseList(config.Allow)
	if err != nil {
		return nil, fmt.Errorf("--allow-host: %w", err)
	}
	denied, err := rule.ParseDenied(config.Deny)
	if err != nil {
		return nil, fmt.Errorf("--deny-host: %w", err)
	}
	g := &Gate{
		changeable: config.Changeable, reports: newReporter(config), outside: newOutside(os.Getenv),
		closing: make(chan struct{}), flows: map[attempt]*flow{}, maxConnections: connectionLimit(), fixed: denied, openLog: config.OpenLog,
	}
	g.log = &netlog.Log{Failed: g.reports.fail}
	g.deniedNames = slices.DeleteFunc(slices.Clone(denied), func(r rule.Rule) bool { return r.Name == "" })
	if !config.HTTP.IsEmpty() || len(g.deniedNames) > 0 {
		if g.http, err = intercept.New(config.HTTP, intercept.Reports{Refuse: g.reports.refuse, Fail: g.reports.fail, Log: g.log}); err != nil {
			return nil, err
		}
		g.sentSecret, g.usedAddresses = map[rule.Destination]bool{}, map[usedAddress]bool{}
		for _, host := range g.http.Hosts() {
			g.fixed = append(g.fixed, host.Entries()...)
		}
	}
	g.list = append(list, g.fixed...)
	g.alive, g.end = context.WithCancel(context.Background())
	for _, value := range config.Publish {
		if _, err := g.publish(value, false); err != nil {
			g.Close()
			return nil, err
		}
	}
	return g, nil
}

// AddSetupSteps adds steps for an executor that has every capability in the new network namespace, whose
// loopback is up, and that has not yet entered its root. [Gate.AwaitReady] follows once they have run.
// If the set-up is tried again, call it again: the gate then gives up the earlier namespace.
func (g *Gate) AddSetupSteps(plan *nsexec.Plan) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if !g.changeable && g.list.AllowsNothing() && len(g.published) == 0 {
		return
	}
	plan.Doing("hand the network namespace to the gate")
	socket := plan.Call(unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0).Result()
	network := plan.Call(unix.SYS_IOCTL, socket, unix.SIOCGSKNS).Result()
	plan.FetchFile(network, g.serve)
	plan.Close(socket, network)
}

func (g *Gate) serve(network int) error {
	g.mutex.Lock()
	g.leave()
	g.inside = &namespace{network: network}
	go func() { // the sandbox's set-up goes on meanwhile
		defer g.mutex.Unlock()
		g.openErr = g.open()
	}()
	return nil
}

func (g *Gate) open() error {
	if g.openLog != nil {
		file, err := g.openLog()
		if err != nil {
			return fmt.Errorf("--net-log: %w", err)
		}
		g.log.SetFile(file)
	}
	for _, p := range g.published {
		g.startAccepting(p)
	}
	return g.openEgress(g.list)
}

// AwaitReady returns once the gate serves, which must be before any command starts. A nil gate is ready.
func (g *Gate) AwaitReady() error {
	if g == nil {
		return nil
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.openErr
}

func (g *Gate) leave() {
	g.egress.close()
	g.inside.close()
	g.egress, g.inside = nil, nil
}

// Files returns the files that the gate needs in the sandbox's /etc.
func (g *Gate) Files() []rootfs.File {
	if !g.changeable && g.currentList().AllowsNothing() {
		return nil
	}
	return []rootfs.File{{Path: "/etc/resolv.conf", Content: "nameserver " + nameServer().Addr().String() + "\n"}}
}

func (g *Gate) currentList() rule.List {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.list
}

// Allow replaces the values of --allow-host, and cuts the connections that it no longer allows. Each destination can
// then be reported once more.
func (g *Gate) Allow(hosts []string) error {
	list, err := rule.ParseList(hosts)
	if err != nil {
		return err
	}
	cut, err := g.replaceList(append(list, g.fixed...))
	for _, f := range cut {
		<-f.done
	}
	return err
}

func (g *Gate) replaceList(list rule.List) (cut []*flow, err error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.closed {
		return nil, errClosed
	}
	if err := g.openEgress(list); err != nil {
		return nil, err
	}
	g.list = list
	g.reports.reset()
	for _, f := range g.flows {
		if !f.allowedBy(list) {
			f.cut()
			cut = append(cut, f)
		}
	}
	return cut, nil
}

// Close ends every connection, once what the sandbox sent has been passed on. It may be called again.
func (g *Gate) Close() {
	g.mutex.Lock()
	if !g.closed {
		g.closed = true
		close(g.closing)
		for _, p := range g.published {
			_ = p.listener.Close()
		}
		for _, f := range g.flows {
			if !f.connected {
				f.cut()
			}
		}
		g.egress.stopListening()
	}
	g.mutex.Unlock()

	limit := time.AfterFunc(closingLimit, g.end)
	g.workers.Wait()
	limit.Stop()
	g.end()
	g.pipes.close()
	g.log.SetFile(nil)
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.leave()
}
