package runtime_test

import (
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestDefaultDevices(t *testing.T) {
	newBundle(t, "ls /dev; head -c 3 /dev/urandom | wc -c; echo >/dev/null").run().
		prints("fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero 3")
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
