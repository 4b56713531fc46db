// Package netgate is the way in and out of a sandbox's private network.
package netgate

import (
	"errors"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Config is what a policy asks of the network.
type Config struct {
	// Allow and Publish hold the values of --allow-host and --publish.
	Allow, Publish []string
	// Changeable: [Gate.Allow] and [Gate.Publish] may be called later, as for a box.
	Changeable bool
	// Refused is told of each refused destination, once.
	Refused func(Refusal)
}

// Refusal is an entry of the result's refused.
type Refusal struct {
	Destination string `json:"destination"`
	// Option would allow it.
	Option string `json:"option"`
}

// String is the line for the user.
func (r Refusal) String() string { return "" }

// Gate serves one network namespace.
type Gate struct{}

// Open binds the published ports. Nothing has started yet.
func Open(Config) (*Gate, error) { return &Gate{}, nil }

// Plant adds steps for an executor that has every capability in the new network namespace, whose
// loopback is up, and that has not yet entered its root. The gate serves once they have run.
func (g *Gate) Plant(plan *nsexec.Plan) {}

// Files are those of the sandbox's /etc that the gate needs.
func (g *Gate) Files() []rootfs.File { return nil }

// Filter returns the filter to load for a command, and what takes its listener, if it has one.
func (g *Gate) Filter(profile *seccomp.Filter) (*seccomp.Filter, func(listener int) error) {
	return profile, nil
}

// Allow replaces the list, and cuts the connections that it no longer allows. Each destination can
// then be reported once more.
func (g *Gate) Allow(hosts []string) error { return errors.ErrUnsupported }

// Publish returns the host's address that reaches a port, given as to --publish, and binds one if there is none.
func (g *Gate) Publish(value string) (address string, err error) { return "", errors.ErrUnsupported }

// Published returns the host's address for each published port.
func (g *Gate) Published() map[int]string { return nil }

// Close ends every connection, once what the sandbox sent has been passed on.
func (g *Gate) Close() {}

// OnHost is how far a sandbox without namespaces can hold a [Config].
type OnHost struct {
	// HandledNet and Ports go in its Landlock ruleset.
	HandledNet uint64
	Ports      []landlock.PortRule
	// Rules come before the broker's rules for the host's network, and close what ports cannot.
	Rules []seccomp.Rule
	// Weaknesses go in the result's degraded.
	Weaknesses []string
}

// WithoutNamespaces returns an error that names what cannot be held.
func WithoutNamespaces(config Config, abi int) (OnHost, error) {
	return OnHost{}, errors.ErrUnsupported
}
