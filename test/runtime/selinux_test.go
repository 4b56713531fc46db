package runtime_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// SELinux must be permissive, because the bundle's files have no label that a container may use.
func TestSELinuxLabels(t *testing.T) {
	needRoot(t)
	const process, file = "system_u:system_r:container_t:s0", "system_u:object_r:container_file_t:s0"
	enforcing, _ := os.ReadFile("/sys/fs/selinux/enforce")
	if string(enforcing) != "0" || !exists("/sys/fs/selinux/class/dir") || os.WriteFile("/sys/fs/selinux/context", []byte(process), 0) != nil {
		t.Skip("needs permissive SELinux with a policy for containers")
	}
	for _, mapped := range []bool{false, true} {
		b := newBundle(t, "probe keylabel; "+idle).withProbe()
		b.Process.SelinuxLabel, b.Linux.MountLabel, b.Process.NoNewPrivileges = process, file, false
		if mapped {
			b.mapUsers()
		}
		equal(t, "the keyring's label", strings.Fields(b.up().output())[0], process)
		b.exec("probe keylabel").prints(process)
		for _, dir := range []string{"/dev/mqueue", "/dev/shm", "/dev/pts"} {
			label := make([]byte, 256)
			size, err := unix.Getxattr(fmt.Sprintf("/proc/%d/root%s", b.inspect().Pid, dir), "security.selinux", label)
			testbed.Must(t, err)
			equal(t, "the label of "+dir, unix.ByteSliceToString(label[:size]), file)
		}
	}
}
