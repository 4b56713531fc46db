package lockrun

import "context"

// Address is an address on the host that reaches a port of a box.
type Address struct {
	// Address is Host and Port together, as [net.Dial] takes them.
	Address string `json:"address"`
	Host    string `json:"host"`
	Port    int    `json:"port"`
}

// Port publishes a port of the box, unless it is published already, and returns its address. port is "PORT" or "[ADDRESS:]HOSTPORT:PORT".
func (b *Box) Port(ctx context.Context, port string) (*Address, error) {
	return report[*Address](ctx, b.client, b.newCall("port", nil, port))
}

// ClosePort stops publishing a port, and ends its connections.
func (b *Box) ClosePort(ctx context.Context, port string) error {
	return b.client.tell(ctx, b.newCall("port", nil, port).withFlags("--close"))
}

// Allow replaces the hosts that the box may reach. With none, it cuts off the network.
func (b *Box) Allow(ctx context.Context, hosts ...string) error {
	return b.client.tell(ctx, b.newCall("allow", nil, hosts...))
}
