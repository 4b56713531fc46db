package integration

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestNullCanBeTouchedButNotChanged(t *testing.T) {
	c := newCaller(t)
	const script = "touch /dev/null && echo touched; chmod 666 /dev/null"
	modes := [][]string{nil, {"-u", "65534"}}
	if landlockABI() > 0 {
		modes = append(modes, []string{"--isolation", "landlock"})
	}
	for _, options := range modes {
		c.inside(script, options...).hasStdout("touched\n").fails("Operation not permitted")
	}
}

func TestReadOnlyNodeThatStaysWritableIsReported(t *testing.T) {
	skipIfShort(t)
	if lacksNamespaces() {
		t.Skip("needs namespaces")
	}
	c := newCaller(t)
	testbed.Must(t, unix.Mkfifo(c.path("fifo"), 0o666))
	c.probeInside([]string{"--strict", "-r", "fifo:/fifo"}, "open-to-write", "/fifo").prints("EACCES\n")
	c.probeInside([]string{"-r", "fifo:/tmp/fifo"}, "open-to-write", "/tmp/fifo").hasStdout("ok\n")
	c.inside("true", "--strict", "-r", "fifo:/tmp/fifo").isRefused("/tmp/fifo is shared read-only, but the command can write to it")
}
