package box

import (
	"net/netip"

	"github.com/lockrun/lockrun/internal/box/protocol"
)

// Port returns an address on the host that reaches a port of the box. The port is written as for --publish.
func (b *Box) Port(port string) (string, error) {
	reply, err := b.ask(protocol.VerbPublish, protocol.Fields{}.With(protocol.FieldPort, port))
	return reply.Get(protocol.FieldAddress), err
}

// ClosePort undoes [Box.Port] or --publish, for later starts too, and ends the port's connections.
func (b *Box) ClosePort(port string) error {
	return b.tell(protocol.VerbUnpublish, protocol.Fields{}.With(protocol.FieldPort, port))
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
