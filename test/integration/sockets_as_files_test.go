package integration

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// Node gives its children sockets where other programs give pipes.
func TestOptionsTakeASocketAsTheirFile(t *testing.T) {
	skipIfShort(t)
	if lacksNamespaces() {
		t.Skip("--net-log needs namespaces")
	}
	c := newCaller(t)
	cmd := c.lockrun("--policy", "/dev/fd/3", "--env-file", "/proc/self/fd/4", "--result", "/dev/fd/5",
		"--allow-host", "127.0.0.1:9", "--net-log", "/dev/fd/5", "--", "sh", "-c", "echo $A $B; exit 3")
	var ours []*os.File
	for _, input := range []string{"env = [\"A=policy\"]\n", "B=file\n", ""} {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		testbed.Must(t, err)
		near, far := os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
		defer near.Close()
		_, err = near.WriteString(input)
		testbed.Must(t, err)
		testbed.Must(t, unix.Shutdown(pair[0], unix.SHUT_WR))
		ours, cmd.ExtraFiles = append(ours, near), append(cmd.ExtraFiles, far)
	}
	o := c.wait(testbed.Start(t, cmd)).exits(3).hasStdout("policy file\n")
	for _, far := range cmd.ExtraFiles {
		far.Close()
	}
	result, err := io.ReadAll(ours[2])
	testbed.Must(t, err)
	o.check(strings.Contains(string(result), `"exit_code":3`), "the result on its socket, not %q", result)
}
