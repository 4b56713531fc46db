package integration

import (
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

var hostNetwork = []string{"--net", "host"}

func listen(t *testing.T, network, address string) net.Addr {
	t.Helper()
	listener, err := net.Listen(network, address)
	testbed.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr()
}

func TestNoNetworkByDefault(t *testing.T) {
	c := newCaller(t)
	port := strconv.Itoa(listen(t, "tcp", "127.0.0.1:0").(*net.TCPAddr).Port)
	c.probeInside(nil, "tcp", port).prints("ECONNREFUSED\n")
	c.probeInside([]string{"--net", "none"}, "tcp", port).prints("ECONNREFUSED\n")
	c.probeInside(hostNetwork, "tcp", port).prints("ok\n")
	c.inside("tail -n +2 /proc/net/route").prints("")
}

func TestPrivateLoopbackWorks(t *testing.T) {
	newCaller(t).run(python(`
import socket
server = socket.create_server(("localhost", 0))
socket.create_connection(("localhost", server.getsockname()[1])).send(b"hello")
print(server.accept()[0].recv(5).decode(), socket.gethostbyname(socket.gethostname())[:4])`)...).prints("hello 127.\n")
}

func TestHostSocketsAreUnreachable(t *testing.T) {
	c := newCaller(t)
	for _, path := range []string{c.home + "/socket", c.top + "/socket", c.dir + "/socket"} {
		listen(t, "unix", path)
		c.probeOutside("unix", path).prints("ok\n")
		for _, options := range [][]string{nil, hostNetwork} {
			o := c.probeInside(options, "unix", path).exits(0)
			o.check(o.Stdout != "ok\n", "no connection")
		}
		c.probeInside([]string{"-r", path}, "unix", path).prints("ok\n")
	}
}

func TestSocketsDeepInTheWorkingDirectoryAreUnreachable(t *testing.T) {
	if landlockABI() < 9 {
		t.Skip("Landlock covers Unix sockets from ABI 9")
	}
	c := newCaller(t)
	path := c.mkdir("deep") + "/socket"
	listen(t, "unix", path)
	c.probeInside(nil, "unix", path).prints("EACCES\n")
	c.probeInside([]string{"-w", "."}, "unix", path).prints("ok\n")
}

func TestOwnUnixSocketsWork(t *testing.T) {
	newCaller(t).run(python(`
import os, socket
for path in "/tmp/socket", os.path.expanduser("~/socket"), "socket", "\0abstract":
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    socket.socket(socket.AF_UNIX).connect(path)`, "-w", ".")...).exits(0)
}

func TestAbstractSocketsAreUnreachable(t *testing.T) {
	c := newCaller(t)
	name := "@" + c.top
	listen(t, "unix", name)
	c.probeOutside("unix", name).prints("ok\n")
	c.probeInside(nil, "unix", name).prints("ECONNREFUSED\n")
	o, r := c.runForResult("exit", c.probe(hostNetwork, "unix", name)...)
	if landlockABI() >= 6 {
		o.prints("EPERM\n")
	} else {
		o.hasInStderr("abstract").check(strings.Contains(strings.Join(r.Degraded, ""), "abstract"), "the gap named in %+v", r)
	}
}

func TestResolvConfThatLinksIntoRun(t *testing.T) {
	c := newCaller(t)
	c.write(c.top+"/run/resolve/stub.conf", "nameserver 127.0.0.1\n")
	c.write(c.top+"/run/resolve/other", "")
	testbed.Must(t, os.Symlink("../run/resolve/stub.conf", c.mkdir(c.top+"/etc")+"/resolv.conf"))
	c.afterMounting("mount -n --bind " + c.top + "/run /run; mount -n --bind " + c.top + "/etc /etc")
	c.inside("cat /etc/resolv.conf /run/resolve/other", hostNetwork...).hasStdout("nameserver 127.0.0.1\n").fails("No such file")
}
