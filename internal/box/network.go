package box

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// Port returns an address on the host that reaches a port of the box. The port is written as for --publish.
func (b *Box) Port(port string) (string, error) {
	reply, err := b.ask(protocol.VerbPublish, protocol.Fields{}.With(protocol.FieldPort, port))
	return reply.Get(protocol.FieldAddress), err
}

// ClosePort undoes [Box.Port] or --publish, for later starts too, and ends the port's connections.
// It works on a stopped box too, which may be unable to start because the host's port is taken.
func (b *Box) ClosePort(port string) error {
	return b.locked(func() error {
		if status, err := b.status(); err != nil {
			return err
		} else if status.State == protocol.StateStopped {
			return b.forgetPort(port)
		}
		return b.tell(protocol.VerbUnpublish, protocol.Fields{}.With(protocol.FieldPort, port))
	})
}

// forgetPort takes a port out of a stopped box's policy.
func (b *Box) forgetPort(port string) error {
	wanted, err := rule.ParsePublication(port)
	if err != nil {
		return err
	}
	_, p, err := b.dir.Read()
	if err != nil {
		return err
	}
	before := len(p.Publish)
	p.Publish = slices.DeleteFunc(p.Publish, func(value string) bool {
		stored, _ := rule.ParsePublication(value) // the box has started with it
		return stored.Port == wanted.Port && (wanted.PortOnly || stored.Host == wanted.Host)
	})
	if len(p.Publish) == before {
		return fmt.Errorf("port %s is not published", port)
	}
	return b.dir.WritePolicy(p)
}

// Allow replaces the box's --allow-host list, for later starts too.
func (b *Box) Allow(hosts []string) error {
	return b.tell(protocol.VerbAllow, protocol.Fields{}.With(protocol.FieldHost, hosts...))
}

// Address is an address from [Box.Port], with its parts.
type Address struct {
	Address string `json:"address"`
	Host    string `json:"host"`
	Port    uint16 `json:"port"`
}

// DescribeAddress splits an address from [Box.Port].
func DescribeAddress(address string) Address {
	parsed, _ := netip.ParseAddrPort(address)
	return Address{address, parsed.Addr().String(), parsed.Port()}
}
