package why

import (
	"encoding/binary"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/why/lookups"
)

// socketAddress returns the address that an argument points to. The next argument is its size.
func (c caller) socketAddress(arg int) []byte {
	address := make([]byte, min(max(c.Int(arg+1), 0), unix.SizeofSockaddrUnix))
	if c.Read(arg, address) != nil {
		return nil
	}
	return address
}

// unixName returns the path in the address of a Unix socket, or the name with a null byte before it if that is abstract.
func unixName(address []byte) string {
	switch {
	case len(address) <= 2 || binary.NativeEndian.Uint16(address) != unix.AF_UNIX:
		return ""
	case address[2] == 0:
		return string(address[2:])
	}
	return unix.ByteSliceToString(address[2:])
}

func (o *observation) seeBind(c caller) {
	if path := unixName(c.socketAddress(1)); path != "" && path[0] != 0 {
		o.seePath(c, path, fileAccess{path: c.absolute(unix.AT_FDCWD, path), access: create})
	}
}

func (o *observation) seeDestination(c caller, arg int) {
	address := c.socketAddress(arg)
	name := unixName(address)
	switch to, isIP := broker.ParseSockaddr(address); {
	case isIP:
		o.seeAddress(c, netip.AddrPortFrom(to.Addr().Unmap(), to.Port()))
	case name == "":
	case name[0] == 0:
		o.findings.add(o.sandbox.judgeAbstractSocket(c, strings.ReplaceAll(name, "\x00", "@")))
	default:
		o.seePath(c, name, fileAccess{c.absolute(unix.AT_FDCWD, name), connect, true})
	}
}

// seeAddress judges what the gate does not: all but TCP, and everything in a sandbox with no --allow-host.
func (o *observation) seeAddress(c caller, to netip.AddrPort) {
	s := o.sandbox
	if s.onHost || s.Policy.Net == policy.NetHost || to.Port() == 0 { // port 0 only asks for the route
		return
	}
	if to.Addr().IsUnspecified() {
		to = netip.AddrPortFrom(rule.Loopback4(), to.Port())
	}
	switch protocol := c.protocolOf(c.Int(0)); {
	case to.Port() == lookups.Port && to.Addr().IsLoopback():
		s.lookups.Poll()
		o.findings.expectLookup(c.commandLine().networkLikelihood())
	case strings.HasPrefix(protocol, "UDP") && !to.Addr().IsLoopback():
		// Programs connect such a socket only to learn their own address, too.
		o.findings.add(s.findingOfHostNetwork("UDP "+to.String(), event.ReasonNotTCP, possible))
	case !strings.Contains(protocol, "TCP"):
	case to.Addr().IsLoopback():
		o.seeLoopback(c, to)
	case s.gate.IsFiltering():
	case rule.ClassOf(to.Addr()) == rule.Unusable:
		o.findings.addRefusal(event.RefusedUnusable(to.String()))
	default:
		o.findings.addRefusal(event.RefusedUnlisted(to.String()))
	}
}

// seeLoopback takes a connection for a refusal only if the host has a server there and the sandbox has none.
func (o *observation) seeLoopback(c caller, to netip.AddrPort) {
	switch g := o.sandbox.gate; {
	case !o.hostListeners.Serve(to):
	case gate.Listens(c.Proc("net"), to): // earlier attempts were only waiting for it
		o.findings.remove(event.DeniedNetwork, to.String())
	case g.IsFiltering():
		g.NoteLoopbackAttempt(to)
	default:
		o.findings.addRefusal(event.RefusedUnlisted(to.String()))
	}
}

// SeeLookup records a name that the command could not look up.
func (f *findings) SeeLookup(name string) {
	if name != "localhost" {
		f.addRefusal(event.RefusedUnlisted(name))
	}
}

// expectLookup gives a likelihood to the names that are looked up from now on. Nothing else tells who asked for one.
func (f *findings) expectLookup(level likelihood) { f.isLookupOptional.Store(level < likely) }

func (f *findings) addRefusal(refusal event.Refusal) {
	found := findingOfRefusal(refusal)
	if rule.IsName(refusal.Destination) && f.isLookupOptional.Load() {
		found.likelihood = lastResort
	}
	f.add(found)
}

func findingOfRefusal(refusal event.Refusal) *finding {
	return &finding{kind: event.DeniedNetwork, target: refusal.Destination, cure: literally(refusal.Option), reason: refusal.Reason, likelihood: likely}
}

// findingOfHostNetwork is for what only --net host allows. That cannot be added to a policy with rules of its own.
func (s *sandbox) findingOfHostNetwork(target, reason string, level likelihood) *finding {
	found := &finding{kind: event.DeniedNetwork, target: target, reason: reason, likelihood: level}
	if !s.UsesGate() && !s.gate.IsFiltering() {
		found.cure = literally(event.OptionHostNetwork)
	}
	return found
}

// judgeAbstractSocket takes a name as /proc/net/unix spells it.
func (s *sandbox) judgeAbstractSocket(c caller, name string) *finding {
	isBoundIn := func(procNet string) bool {
		table, _ := os.ReadFile(procNet + "/unix")
		return strings.Contains(string(table), " "+name+"\n")
	}
	// In the host's network, the tables do not tell the command's own sockets from the host's.
	if s.onHost || s.Policy.Net == policy.NetHost || !isBoundIn("/proc/net") || isBoundIn(c.Proc("net")) {
		return nil
	}
	if landlock.KernelABI() < landlock.ABIScopes {
		return s.findingOfHostNetwork(name, "", seen)
	}
	return &finding{kind: event.DeniedNetwork, target: name, reason: event.ReasonAbstractSocket, likelihood: seen}
}
