package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// startBox makes the box "work", in a LOCKRUN_HOME of the test's own.
func (n *online) startBox(options ...string) {
	n.t.Helper()
	n.setenv("LOCKRUN_HOME", n.top+"/data")
	n.t.Cleanup(func() { n.run("box", "rm", "-f", "work") })
	n.run(append([]string{"box", "create", "work"}, options...)...).exits(0)
}

func inWork(args []string) []string { return append([]string{"box", "exec", "work"}, args...) }

func TestBoxAllowReplacesTheList(t *testing.T) {
	n := newOnline(t)
	n.startBox()
	targets := inWork(visiting(nil, "site.test:80", "other.test:80", "127.0.0.1:80", "127.0.0.1:8080"))
	o := n.run(targets...).exits(0)
	o.check(!strings.Contains(o.Stdout, ".1"), "no server reached")
	n.wantEvents("connection")

	for _, step := range []struct{ hosts, want string }{
		{"site.test 127.0.0.1 127.0.0.1:80", "203.0.113.10 unknown 127.0.0.1 127.0.0.1"},
		{"other.test:80 127.0.0.1:80", "unknown 203.0.113.11 127.0.0.1 ECONNREFUSED"},
		{"", "unknown unknown ECONNREFUSED ECONNREFUSED"},
	} {
		n.run(append([]string{"box", "allow", "work"}, strings.Fields(step.hosts)...)...).exits(0)
		n.run(targets...).prints(lines(strings.Fields(step.want)...))
	}
	n.run("box", "allow", "work", "site.test", "https://other.test").isRefused("https://other.test")
	n.run(inWork(visiting(nil, "site.test:80"))...).prints("unknown\n").says("--allow-host site.test")
}

func TestBoxAllowCutsOpenConnections(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.startBox(allowing("site.test", "other.test", "inward.test", "127.0.0.1")...)
	client := testbed.Start(t, n.lockrun(inWork(python(`
import socket
cut, inward, kept = (socket.create_connection((name, 7)) for name in ("site.test", "inward.test", "other.test"))
remembered = cut.getpeername()[:2]
print("ready", flush=True)
for attempt in lambda: cut.recv(1), lambda: inward.recv(1), lambda: socket.create_connection(remembered):
    try:
        attempt()
    except OSError as error:
        print(type(error).__name__)
kept.send(b"kept")
print(kept.recv(4).decode())`))...))
	client.Await("ready")
	n.run("box", "allow", "work", "other.test", "inward.test").exits(0)
	n.wait(client).prints(lines("ready", "ConnectionResetError", "ConnectionResetError", "ConnectionRefusedError", "kept"))
}

func TestBoxAllowOutlastsARestart(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.startBox(allowing("site.test")...)
	for _, args := range [][]string{{"allow", "work", "other.test"}, {"stop", "work"}, {"start", "work"}} {
		n.run(append([]string{"box"}, args...)...).exits(0)
	}
	n.run(inWork(visiting(nil, "site.test:80", "other.test:80"))...).prints(lines("unknown", "203.0.113.11"))
}

func TestBoxAllowTellsEachCommand(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.startBox(allowing("198.51.100.1")...)
	for range 2 {
		n.run(inWork(visiting(nil, "198.51.100.1:80"))...).prints("ECONNREFUSED\n").says("cannot reach 198.51.100.1:80")
		n.run(inWork(visiting(nil, "203.0.113.10:80"))...).prints("ECONNREFUSED\n").says("--allow-host 203.0.113.10:80")
	}
}

func TestBoxAllowWithoutNamespaces(t *testing.T) {
	skipIfShort(t)
	needPortRules(t)
	n := newOnline(t)
	n.startBox(onHost(allowing("127.0.0.1:80")...)...)
	for range 2 {
		n.run(inWork(visiting(nil, "127.0.0.1:80", "127.0.0.1:8080"))...).prints(lines("127.0.0.1", "EACCES")).says("--allow-host 127.0.0.1:8080")
	}
	n.run("box", "allow", "work").isRefused("namespaces")
}

func TestBoxPort(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.startBox("-p", "6002:5002")
	testbed.Start(t, n.lockrun(inWork(python(threeServers))...)).Await("ready")
	n.run("box", "port", "work", "5002").prints("127.0.0.1:6002\n")
	n.run("box", "port", "work", "5001").prints("127.0.0.1:5001\n")
	n.run("box", "port", "work", "5001").prints("127.0.0.1:5001\n")
	n.run("box", "allow", "work").exits(0)
	n.pythonUnconfined(ask, "127.0.0.1:5001", "127.0.0.1:6002").prints(lines("HELLO", "HELLO"))

	o := n.run("box", "port", "work", "8080").exits(0)
	o.check(strings.HasPrefix(o.Stdout, "127.0.0.1:") && o.Stdout != "127.0.0.1:8080\n", "another port, as the host's is taken")
	n.run("box", "port", "work", "8080:5003").isRefused("in use")
	n.run("box", "stop", "work").exits(0)
	n.pythonUnconfined(ask, "127.0.0.1:5001").prints("failed\n")
}
