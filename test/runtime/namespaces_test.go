package runtime_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"

	"github.com/lockrun/lockrun/test/testbed"
)

var namespaceFiles = map[specs.LinuxNamespaceType]string{
	specs.UserNamespace: "user", specs.MountNamespace: "mnt", specs.PIDNamespace: "pid", specs.NetworkNamespace: "net",
	specs.IPCNamespace: "ipc", specs.UTSNamespace: "uts", specs.CgroupNamespace: "cgroup", specs.TimeNamespace: "time",
}

func namespaceOf(t *testing.T, pid int, file string) string {
	target, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, file))
	testbed.Must(t, err)
	return target
}

func TestNamespacesNewAndJoined(t *testing.T) {
	needCgroups(t) // to stop a container that shares a pid namespace
	first, second := newBundle(t, idle), newBundle(t, idle)
	first.mapUsers()
	for kind := range namespaceFiles {
		first.setNamespace(kind, "")
	}
	pid := first.up().inspect().Pid

	second.mapUsers()
	for kind, file := range namespaceFiles {
		if kind != specs.MountNamespace {
			second.setNamespace(kind, fmt.Sprintf("/proc/%d/ns/%s", pid, file))
		}
	}
	joiner := second.up().inspect().Pid
	for kind, file := range namespaceFiles {
		equal(t, file+" is the host's", namespaceOf(t, pid, file) == namespaceOf(t, os.Getpid(), file), false)
		equal(t, file+" is shared", namespaceOf(t, pid, file) == namespaceOf(t, joiner, file), kind != specs.MountNamespace)
	}
}

func TestUnlistedNamespaceIsTheHosts(t *testing.T) {
	b := newBundle(t, "readlink /proc/self/ns/net")
	b.dropNamespace(specs.NetworkNamespace)
	b.run().prints(namespaceOf(t, os.Getpid(), "net"))
}

func TestNamespaceOfTheWrongKindIsRefused(t *testing.T) {
	b := newBundle(t, "true")
	b.setNamespace(specs.IPCNamespace, fmt.Sprintf("/proc/%d/ns/uts", os.Getpid()))
	b.run().fails("join the ipc namespace")
	b.isGone()
}

func TestWithoutMountNamespaceDeleteUnmounts(t *testing.T) {
	needRoot(t)
	b := newBundle(t, idle)
	b.dropNamespace(specs.MountNamespace)
	b.Linux.MaskedPaths, b.Linux.ReadonlyPaths = nil, nil
	mounted := func() bool { return strings.Contains(testbed.ReadFile(t, "/proc/self/mountinfo"), b.rootfs) }
	b.up().exec("ls /").prints("bin dev etc proc sys tmp")
	equal(t, "mounted while it runs", mounted(), true)
	b.lockrun("delete", "--force", b.id).ok()
	equal(t, "mounted after delete", mounted(), false)
}

func TestTimeOffsets(t *testing.T) {
	b := newBundle(t, idle)
	b.setNamespace(specs.TimeNamespace, "")
	b.Linux.TimeOffsets = map[string]specs.LinuxTimeOffset{"monotonic": {Secs: 7, Nanosecs: 8}, "boottime": {Secs: 1e9}}
	b.up().exec("cat /proc/self/timens_offsets; awk '{print ($1 > 1000000000)}' /proc/uptime").prints("monotonic 7 8 boottime 1000000000 0 1")
}

func TestNamesAndSysctls(t *testing.T) {
	b := newBundle(t, "cd /proc/sys; cat kernel/hostname kernel/domainname net/ipv4/ip_default_ttl kernel/msgmax; ip link show lo | grep -o LOOPBACK,UP")
	b.Hostname, b.Domainname = "name", "domain"
	b.Linux.Sysctl = map[string]string{"net.ipv4.ip_default_ttl": "33", "kernel/msgmax": "4321"}
	b.run().prints("name domain 33 4321 LOOPBACK,UP")
}

func TestIDMappings(t *testing.T) {
	b := newBundle(t, "cat /proc/self/uid_map; id -u; touch /made")
	b.mapUsers()
	mapping := b.Linux.UIDMappings[0]
	b.run().prints(fmt.Sprint("0 ", mapping.HostID, mapping.Size, 0))
	finish(t, exec.Command("stat", "-c", "%u", b.rootfs+"/made")).prints(fmt.Sprint(mapping.HostID))
}

func TestSubordinateIDs(t *testing.T) {
	needGuest(t)
	var first uint32
	_, err := fmt.Sscanf(testbed.ReadFile(t, "/etc/subuid"), "tester:%d", &first)
	testbed.Must(t, err)
	b := newBundle(t, "id -u; id -G")
	b.mapUsers()
	b.Linux.UIDMappings = []specs.LinuxIDMapping{{HostID: uint32(os.Geteuid()), Size: 1}, {ContainerID: 1, HostID: first, Size: 2000}}
	b.Linux.GIDMappings = b.Linux.UIDMappings
	b.Process.User = specs.User{UID: 1234, GID: 5, AdditionalGids: []uint32{6}}
	b.run().prints("1234 5 6")
}

func TestNetDevices(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "ip address show inner")
	b.Linux.NetDevices = map[string]specs.LinuxNetDevice{"outer": {Name: "inner"}}
	b.run().fails("network device outer")

	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "outer", MTU: 1400}, PeerName: "peer"}
	testbed.Must(t, netlink.LinkAdd(link))
	address, err := netlink.ParseAddr("192.0.2.1/24")
	testbed.Must(t, err)
	testbed.Must(t, netlink.AddrAdd(link, address))
	b.run().shows("192.0.2.1/24", "mtu 1400", ",UP")
	testbed.WaitFor(t, "the pair to go with the container", func() bool {
		_, err := netlink.LinkByName("peer")
		return err != nil
	})
}
