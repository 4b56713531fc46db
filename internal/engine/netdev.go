package engine

import (
	"errors"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// MoveNetDevices moves interfaces of the host into the process's network namespace, with their
// permanent global addresses, and brings them up.
func (p *Process) MoveNetDevices(devices map[string]specs.LinuxNetDevice) error {
	if len(devices) == 0 {
		return nil
	}
	target, err := netns.GetFromPath(proctree.Path(p.Pid, "ns/net"))
	if err != nil {
		return fmt.Errorf("open the network namespace: %w", err)
	}
	defer target.Close()
	inside, err := netlink.NewHandleAt(target, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("enter the network namespace: %w", err)
	}
	defer inside.Close()
	for name, device := range devices {
		if err := moveNetDevice(name, device.Name, target, inside); err != nil {
			return fmt.Errorf("move the network device %s: %w", name, err)
		}
	}
	return nil
}

func moveNetDevice(name, newName string, target netns.NsHandle, inside *netlink.Handle) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	before, err := inside.LinkList()
	if err := errors.Join(err, netlink.LinkSetDown(link)); err != nil {
		return err
	}
	// One request, so that the old name need not be free inside, nor the new one outside.
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(link.Attrs().Index)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(target))))
	if newName != "" {
		request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(newName)))
	}
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return err
	}
	if link, err = newLink(inside, before); err != nil {
		return err
	}
	for _, address := range addresses {
		if address.Scope == unix.RT_SCOPE_UNIVERSE && address.Flags&unix.IFA_F_PERMANENT != 0 {
			if err := inside.AddrAdd(link, &netlink.Addr{IPNet: address.IPNet, Peer: address.Peer}); err != nil {
				return fmt.Errorf("add the address %s: %w", address.IPNet, err)
			}
		}
	}
	return inside.LinkSetUp(link)
}

// newLink finds the device that has arrived. The kernel may have changed its index, and filled in a name such as eth%d.
func newLink(inside *netlink.Handle, before []netlink.Link) (netlink.Link, error) {
	known := map[int]bool{}
	for _, link := range before {
		known[link.Attrs().Index] = true
	}
	after, err := inside.LinkList()
	for _, link := range after {
		if !known[link.Attrs().Index] {
			return link, nil
		}
	}
	return nil, errors.Join(errors.New("it is not in the container after the move"), err)
}
