package runtime_test

import (
	"errors"
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestDefaultDevices(t *testing.T) {
	newBundle(t, "ls /dev; head -c 3 /dev/urandom | wc -c; echo >/dev/null").run().
		prints("fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero 3")
}

func TestDevicesCanBeTouchedInAUserNamespace(t *testing.T) {
	b := newBundle(t, "cd /dev; touch null zero full random urandom tty && ! chmod 666 null")
	b.mapUsers()
	b.run().ok().says("Operation not permitted")
}

// The "host" has a /dev/zero of the test's own here, with each owner that the container can act as.
func TestHostsDeviceNodeCannotBeChanged(t *testing.T) {
	needRoot(t)
	const first = 100000
	for _, test := range []struct {
		owner, hostID uint32
		configured    bool
		want          string
	}{
		{0, first, false, "touched"},
		{0, first, true, "touched"},
		{first, first, false, ""},
		{first + 65534, first, false, ""}, // inside, this owner looks like an unmapped one
		{0, 0, false, "touched changed"},  // the node is then the container's own
		{0, 0, true, ""},
	} {
		b := newBundle(t, "touch /dev/zero && echo touched; chmod 600 /dev/zero && echo changed; busybox chown 7 /dev/zero; true")
		b.mapUsers()
		b.Linux.UIDMappings[0].HostID = test.hostID
		testbed.Must(t, os.Chown(b.rootfs, int(test.hostID), int(test.hostID)))
		b.grant("CAP_FOWNER", "CAP_CHOWN")
		if test.configured {
			b.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/zero", Type: "c", Major: 1, Minor: 5}}
		}
		node := b.dir + "/zero"
		testbed.Must(t, unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(1, 5))))
		testbed.Must(t, errors.Join(os.Chmod(node, 0o666), os.Chown(node, int(test.owner), int(test.owner))))
		b.withHostMount(node, "/dev/zero", "run", b.id).prints(test.want)
		var stat unix.Stat_t
		testbed.Must(t, unix.Stat(node, &stat))
		equal(t, "the host's mode and owner", []uint32{stat.Mode & 0o777, stat.Uid}, []uint32{0o666, test.owner})
	}
}

func TestConfiguredDevices(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "stat -c '%A %u:%g %t,%T' /dev/sub/zero /pipe")
	b.Linux.Devices = []specs.LinuxDevice{
		{Path: "/dev/sub/zero", Type: "c", Major: 1, Minor: 5, FileMode: new(os.FileMode(0o640)), UID: new(uint32(3)), GID: new(uint32(4))},
		{Path: "/pipe", Type: "p"},
	}
	b.run().prints("crw-r----- 3:4 1,5 prw-rw-rw- 0:0 0,0")
}

// Major 60 is set aside for local use, so an open that passes the filter finds no driver.
func TestDeviceFilter(t *testing.T) {
	needRoot(t)
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b := newBundle("cat /dev/local; echo >/dev/local")
		b.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/local", Type: "c", Major: 60}}
		b.run().fails("open '/dev/local': Operation not permitted")

		b.resources().Devices = append(b.resources().Devices, specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(60)), Minor: new(int64(0)), Access: "r"})
		b.run().fails("open '/dev/local': No such device", "create /dev/local: Operation not permitted")

		b.Linux.Devices, b.resources().Devices = nil, nil
		b.grant("CAP_MKNOD")
		b.script("mknod /dev/made c 60 0 && cat /dev/made").run().fails("open '/dev/made': Operation not permitted")
	})
}
