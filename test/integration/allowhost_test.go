package integration

import (
	"strings"
	"testing"
)

func TestAllowHostReachesOnlyTheList(t *testing.T) {
	n := newOnline(t)
	targets := []string{
		"site.test:80", "SIX.test.:80", "203.0.113.11:8080", "[2001:db8::10]:8080", "[::ffff:203.0.113.11]:8080",
		"site.test:8080", "other.test:80", "other.test:80", "203.0.113.10:80", "[2001:db8::10]:80",
	}
	n.runForRefusals(visiting(allowing("site.test:80", "six.test", "203.0.113.11", "[2001:db8::/64]:8080"), targets...),
		unlisted("site.test:8080"), unlisted("other.test"), unlisted("203.0.113.10:80"), refused{"[2001:db8::10]:80", "--allow-host '[2001:db8::10]:80'"},
	).prints(lines("203.0.113.10", "2001:db8::10", "203.0.113.11", "2001:db8::10", "203.0.113.11",
		"ECONNREFUSED", "unknown", "unknown", "ECONNREFUSED", "ECONNREFUSED"))
	n.wantEvents("query", "site.test", "six.test")
	n.wantEvents("connection", "2001:db8::10 80", "2001:db8::10 8080", "203.0.113.10 80", "203.0.113.11 8080")

	o := n.run(visiting(hostNetwork, targets...)...).exits(0)
	o.check(!strings.ContainsAny(o.Stdout, "Eu"), "every target to be there for the host")
}

func TestAllowHostWildcard(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.runForRefusals(visiting(allowing("*.wild.test"), "a.wild.test:80", "b.c.wild.test:8080", "missing.wild.test:80", "wild.test:80", "notwild.test:80"),
		unlisted("wild.test"), unlisted("notwild.test"),
	).prints(lines("203.0.113.10", "203.0.113.11", "unknown", "unknown", "unknown"))
	n.wantEvents("query", "a.wild.test", "b.c.wild.test", "missing.wild.test")
}

func TestAllowedNameThatResolvesInward(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.runForRefusals(visiting(allowing("inward.test", "mixed.test", "0.0.0.0/0"), "inward.test:80", "mixed.test:80"),
		refused{"inward.test:80", "--allow-host 127.0.0.1:80"},
	).prints(lines("ECONNREFUSED", "203.0.113.11")).hasInStderr("a loopback address")
	n.wantEvents("connection", "203.0.113.11 80")
	n.run(visiting(allowing("inward.test", "127.0.0.1:80"), "inward.test:80", "inward.test:8080")...).prints(lines("127.0.0.1", "ECONNREFUSED"))
}

func TestAllowHostOnTheHostsLoopback(t *testing.T) {
	n := newOnline(t)
	targets := []string{"127.0.0.1:80", "localhost:80", "[::1]:80", "127.0.0.1:8080", "127.0.0.2:80"}
	n.runForRefusals(visiting(allowing("127.0.0.1:80"), append(targets, "127.0.0.1:81")...), unlisted("127.0.0.1:8080"), unlisted("127.0.0.2:80")).
		prints(lines("127.0.0.1", "127.0.0.1", "ECONNREFUSED", "ECONNREFUSED", "ECONNREFUSED", "ECONNREFUSED"))
	n.runForRefusals(visiting(allowing("site.test"), "[::1]:80"), refused{"[::1]:80", "--allow-host '[::1]:80'"}).prints("ECONNREFUSED\n")
	n.run(visiting(allowing("localhost"), "127.0.0.1:8080", "[::1]:80", "127.0.0.2:80", "127.0.0.1:81")...).
		prints(lines("127.0.0.1", "::1", "ECONNREFUSED", "ECONNREFUSED"))
	n.run(visiting(allowing("0.0.0.0/0", "::/0"), targets...)...).prints(strings.Repeat("ECONNREFUSED\n", len(targets)))
}

func TestServerInsideOnAnAllowedPort(t *testing.T) {
	const program = visit + `
import threading
held = socket.create_connection(("site.test", 8080))
server = socket.create_server(("::", 8080), family=socket.AF_INET6, dualstack_ipv6=True)
def serve():
    while True:
        with server.accept()[0] as client:
            client.recv(99)
            client.send(b"inside")
threading.Thread(target=serve, daemon=True).start()
print(*map(visit, ["site.test:8080", "127.0.0.1:8080", "[::1]:8080", "203.0.113.11:8080"]), held.getpeername()[1])`
	n := newOnline(t)
	for _, loopback := range []string{"127.0.0.1:8080", "localhost"} {
		n.run(python(program, allowing("site.test", loopback)...)...).prints("203.0.113.10 inside inside ECONNREFUSED 8080\n")
	}
}

func TestAllowedNameOfTheHostItself(t *testing.T) {
	skipIfShort(t)
	needRoot(t)
	n := newOnline(t)
	if n.unconfined("ip link add own type veth peer other && ip address add 203.0.113.12/32 dev own && ip link set own up").Code != 0 {
		t.Skip("needs veth")
	}
	n.runForRefusals(visiting(allowing("own.test"), "own.test:80"), refused{"own.test:80", "--allow-host 203.0.113.12:80"}).prints("ECONNREFUSED\n")
	n.runForRefusals(visiting(allowing("*"), "203.0.113.12:80"), unlisted("203.0.113.12:80")).prints("ECONNREFUSED\n")
	n.run(visiting(allowing("own.test", "203.0.113.12:80"), "own.test:80")...).prints("203.0.113.12\n")
}

func TestAllowedHostThatIsDown(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.run(visiting(allowing("site.test", "second.test"), "site.test:81", "second.test:80")...).prints(lines("ECONNREFUSED", "203.0.113.11")).saysNothing()
	n.run(visiting(allowing("198.51.100.1"), "198.51.100.1:80", "198.51.100.1:80")...).
		prints(lines("ECONNREFUSED", "ECONNREFUSED")).says("cannot reach 198.51.100.1:80", "unreachable")
}

func TestAllowHostCarriesNoUDP(t *testing.T) {
	skipIfShort(t)
	const send = `
import socket
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("203.0.113.10", 9))`
	n := newOnline(t)
	n.run(python(send, hostNetwork...)...).exits(0)
	n.run(python(send, allowing("203.0.113.10")...)...).fails("unreachable")
}

func TestRefusalsAreEscapedAndBounded(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	o := n.run(python(`
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.connect((open("/etc/resolv.conf").read().split()[1], 53))
for junk in b"", b"\0" * 11, b"\xff" * 2000, b"\0\0\0\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1":
    s.send(junk)
for label in [b"\x1b[2J$(id)\n\xff"] + [b"name%d" % i for i in range(300)]:
    s.send(b"\0\0\1\0\0\1\0\0\0\0\0\0" + bytes([len(label)]) + label + b"\4site\4test\0\0\1\0\1")
    assert s.recv(512)[3] & 15 == 3`, allowing("site.test")...)...).exits(0)
	said := o.messages()
	o.check(len(said) == 101 && strings.Contains(said[100], "only the first 100"), "100 refusals, and a line about the rest").
		check(strings.Contains(said[0], `\x1b[2j$(id)\n\xff`) && !strings.Contains(said[0], "--allow-host"), "the name escaped, with no option to paste")
	n.wantEvents("query")
}

func TestBadNetworkOptions(t *testing.T) {
	c := newCaller(t)
	for _, value := range []string{"https://example.org", "example.org:0", "a b", "**", "10.0.0.0/33", "0.0.0.0"} {
		c.inside("echo ran", "--allow-host", value).isRefused("--allow-host", value)
	}
	for _, value := range []string{"0", "65536", "http", "53/udp", "example.org:80:80"} {
		c.inside("echo ran", "-p", value).isRefused("--publish", value)
	}
	c.inside("echo ran", "--net", "host", "--allow-host", "example.org").isRefused("--net host", "--allow-host")
}
