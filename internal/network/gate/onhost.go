package gate

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// OnHost enforces a [Config], as far as that is possible, in a sandbox without namespaces.
type OnHost struct {
	// HandledNet and Ports go in its Landlock ruleset.
	HandledNet uint64
	Ports      []landlock.PortRule
	// Rules come before the broker's rules for the host's network, and refuse what port rules do not cover.
	Rules []seccomp.Rule
	// Degraded says what is enforced less well than with namespaces.
	Degraded []event.Event

	list    rule.List
	reports *reporter
}

// WithoutNamespaces fails, and names the option, if part of the config cannot be enforced.
func WithoutNamespaces(config Config, abi int) (OnHost, error) {
	h := OnHost{HandledNet: landlock.BindTCP | landlock.ConnectTCP, Rules: tcpOnly(), reports: newReporter(config)}
	if option := config.needsGate(); option != "" {
		return OnHost{}, fmt.Errorf("%s needs namespaces", option)
	}
	for _, value := range config.Allow {
		rules, err := rule.ParseList([]string{value})
		switch {
		case err != nil:
			return OnHost{}, err
		case abi < landlock.ABITCP:
			return OnHost{}, fmt.Errorf("--allow-host %s needs namespaces, or Landlock's port rules (Linux 6.7)", value)
		case rules[0].Any:
			return OnHost{}, fmt.Errorf("--allow-host '%s' needs namespaces", value)
		case rules[0].Name != "":
			return OnHost{}, fmt.Errorf("--allow-host %s, a name, needs namespaces", value)
		case rules[0].Port == 0:
			return OnHost{}, fmt.Errorf("--allow-host %s, with no port, needs namespaces", value)
		}
		h.list = append(h.list, rules...)
		h.Ports = append(h.Ports, landlock.PortRule{Port: rules[0].Port, Access: landlock.ConnectTCP})
	}
	for _, value := range config.Publish {
		p, err := rule.ParsePublication(value)
		switch {
		case err != nil:
			return OnHost{}, err
		case abi < landlock.ABITCP:
			return OnHost{}, fmt.Errorf("--publish %s needs namespaces, or Landlock's port rules (Linux 6.7)", value)
		case p.Host.Port() != p.Port:
			return OnHost{}, fmt.Errorf("--publish %s, at another port, needs namespaces", value)
		}
		listener, err := listen(p.Host)
		if err != nil {
			return OnHost{}, fmt.Errorf("--publish %s: %w", value, err)
		}
		_ = listener.Close()
		h.Ports = append(h.Ports, landlock.PortRule{Port: p.Port, Access: landlock.BindTCP})
	}
	if len(config.Allow) > 0 {
		h.Degraded = append(h.Degraded, event.AllowHostByPortOnly{Values: config.Allow})
	}
	if len(config.Publish) > 0 {
		h.Degraded = append(h.Degraded, event.PublishByPortOnly{Values: config.Publish})
	}
	return h, nil
}

// needsGate returns an option that only the gate can enforce, or "".
func (c Config) needsGate() string {
	switch {
	case len(c.HTTP.Bindings) > 0:
		return "--secret"
	case len(c.HTTP.Rules) > 0:
		return "--allow-http"
	case len(c.Deny) > 0:
		return "--deny-host"
	case c.OpenLog != nil:
		return "--net-log"
	}
	return ""
}

// tcpOnly leaves no way onto the network that Landlock's port rules do not judge.
func tcpOnly() []seccomp.Rule {
	const typeMask = 0xf
	socket, notUnix := []string{"socket"}, seccomp.IsNot(0, unix.AF_UNIX)
	return append([]seccomp.Rule{
		{Errno: unix.EACCES, Calls: []string{"socketpair"}, When: []seccomp.ArgTest{notUnix}},
		{Errno: unix.EACCES, Calls: socket, When: []seccomp.ArgTest{notUnix, seccomp.IsNot(0, unix.AF_INET), seccomp.IsNot(0, unix.AF_INET6)}},
		{Errno: unix.EACCES, Calls: socket, When: []seccomp.ArgTest{notUnix, {Index: 1, Mask: typeMask, Value: unix.SOCK_STREAM, Not: true}}},
		// Programs that try MPTCP first fall back on this error.
		{Errno: unix.EPROTONOSUPPORT, Calls: socket, When: []seccomp.ArgTest{notUnix, seccomp.IsNot(2, 0), seccomp.IsNot(2, unix.IPPROTO_TCP)}},
		{Calls: []string{"connect", "listen"}},
	}, seccomp.PortBypassRules()...)
}

// MayConnect lets the broker check a connection's address, which Landlock cannot. It reports a refusal.
func (h OnHost) MayConnect(address netip.AddrPort) bool {
	to := rule.Destination{Addr: address.Addr().Unmap(), Port: address.Port()}
	allowed := h.list.Allows(to)
	if !allowed {
		h.reports.refuse(notListed(to))
	}
	return allowed
}

// MayListen lets the broker refuse listen, since Landlock does not stop a socket that listens without a bind.
func (h OnHost) MayListen() bool {
	return slices.ContainsFunc(h.Ports, func(rule landlock.PortRule) bool { return rule.Access == landlock.BindTCP })
}

// Forget lets each destination be reported once more.
func (h OnHost) Forget() { h.reports.reset() }
