package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func needPortRules(t *testing.T) {
	t.Helper()
	if landlockABI() < 4 {
		t.Skip("Landlock has port rules from ABI 4")
	}
}

func TestLandlockRefusesWhatPortsCannotHold(t *testing.T) {
	n := newOnline(t)
	for _, option := range []string{"--allow-host site.test:443", "--allow-host 203.0.113.10", "--publish 5000:8000"} {
		n.inside("echo ran", onHost(strings.Fields(option)...)...).isRefused(option, "needs namespaces")
	}
	if landlockABI() < 4 {
		n.inside("echo ran", onHost(allowing("127.0.0.1:80")...)...).isRefused("127.0.0.1:80", "Linux 6.7")
		return
	}
	n.inside("echo ran", onHost("--strict", "--allow-host", "127.0.0.1:80")...).isRefused("--strict", "any address")
	n.inside("echo ran", onHost("-p", "8080")...).isRefused("8080", "in use")
}

func TestLandlockHoldsPorts(t *testing.T) {
	needPortRules(t)
	newOnline(t).runForRefusals(visiting(onHost(allowing("127.0.0.1:80")...), "127.0.0.1:80", "127.0.0.1:8080", "203.0.113.10:80"),
		unlisted("127.0.0.1:8080"), unlisted("203.0.113.10:80"),
	).prints(lines("127.0.0.1", "EACCES", "EACCES")).hasInStderr("holds only the ports")
}

func TestLandlockClosesWhatPortRulesMiss(t *testing.T) {
	needPortRules(t)
	const try = `
from socket import *
for attempt in [
    lambda: socket(type=SOCK_DGRAM),
    lambda: socket(AF_NETLINK, SOCK_RAW),
    lambda: socket().sendto(b"x", MSG_FASTOPEN, ("127.0.0.1", 7)),
    lambda: socket().sendmsg([b"x"], [], MSG_FASTOPEN, ("127.0.0.1", 7)),
    lambda: socket().bind(("127.0.0.1", 5000)),
    lambda: socket().listen(),
]:
    try:
        attempt()
        print("works")
    except OSError:
        print("fails")`
	n := newOnline(t)
	n.run(python(try, onHost(hostNetwork...)...)...).prints(strings.Repeat("works\n", 6))
	n.run(python(try, onHost(allowing("127.0.0.1:80")...)...)...).prints(strings.Repeat("fails\n", 6))
}

func TestLandlockPublishes(t *testing.T) {
	needPortRules(t)
	n := newOnline(t)
	server := testbed.Start(t, n.lockrun(python(`
import socket
server = socket.create_server(("127.0.0.1", 5000))
print("ready", flush=True)
client = server.accept()[0]
client.send(client.recv(99).upper())
socket.create_server(("127.0.0.1", 5001))`, onHost("-p", "5000")...)...))
	server.Await("ready")
	n.pythonUnconfined(ask, "127.0.0.1:5000").prints("HELLO\n")
	n.wait(server).fails("Permission denied").hasInStderr("degraded")
}
