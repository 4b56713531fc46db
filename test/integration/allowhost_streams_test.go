package integration

import (
	"strings"
	"testing"
)

func TestHalfClosedConnections(t *testing.T) {
	n := newOnline(t)
	n.run(python(`
import hashlib, random, socket
data = random.Random(1).randbytes(3 << 20)
s = socket.create_connection(("site.test", 9))
s.sendall(data)
s.shutdown(socket.SHUT_WR)
print(s.makefile().read() == hashlib.sha256(data).hexdigest())

s = socket.create_connection(("site.test", 13))
print(s.makefile().read())
s.sendall(b"goodbye")`, allowing("site.test")...)...).prints("True\nhello\n")
	n.awaitEvent("heard", "goodbye")
}

func TestResetIsNotTakenForTheEnd(t *testing.T) {
	const read = `
import socket
s = socket.create_connection(("site.test", 19))
s.send(b"?")
print(s.recv(99).decode())
s.recv(99)`
	newOnline(t).run(python(read, allowing("site.test")...)...).hasStdout("partial\n").fails("ConnectionResetError")
}

func TestUrgentDataDoesNotStall(t *testing.T) {
	newOnline(t).run(python(`
import socket
s = socket.create_connection(("site.test", 7))
s.send(b"before!", socket.MSG_OOB)
s.send(b" after")
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())`, allowing("site.test")...)...).prints("before after\n")
}

func TestUnusualWaysToConnect(t *testing.T) {
	newOnline(t).run(python(`
from socket import *
echo, MPTCP = ("203.0.113.10", 7), 262
try:
    multipath = socket(proto=MPTCP)
except OSError:
    multipath = socket()
multipath.connect(echo)
multipath.send(b"a")
bound = create_connection(echo, source_address=("", 5000))
bound.send(b"b")
fast = socket()
fast.sendto(b"c", MSG_FASTOPEN, echo)
print(b"".join(s.recv(1) for s in (multipath, bound, fast)).decode())`, allowing("203.0.113.10")...)...).prints("abc\n")
}

func TestLastDataLeavesAfterTheCommandEnds(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	o := n.run(python(`
import hashlib, os, socket
data = os.urandom(4 << 20)
print(hashlib.sha256(data).hexdigest(), flush=True)
socket.create_connection(("site.test", 9)).sendall(data)
os._exit(0)`, allowing("site.test")...)...).exits(0)
	n.awaitEvent("digest", strings.TrimSpace(o.Stdout))
}

// thousandClients keeps all its connections open until the server has echoed each one's text.
const thousandClients = `
import asyncio, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
async def talk(number):
    reader, writer = await asyncio.open_connection(sys.argv[1], sys.argv[2])
    text = b"%d " % number * 1000
    writer.write(text)
    assert await reader.readexactly(len(text)) == text
    return writer
async def main():
    print(len(await asyncio.gather(*map(talk, range(1000)))))
asyncio.run(main())`

func TestThousandConnections(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	for _, host := range []string{"site.test", "127.0.0.1"} {
		n.run(append(python(thousandClients, allowing(host+":7")...), host, "7")...).prints("1000\n").saysNothing()
	}
}

func TestConnectionsBeyondTheLimitWait(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.wrapper = append(n.wrapper, "prlimit", "--nofile=1024")
	n.run(python(`
import select, socket
held = [socket.create_connection(("203.0.113.10", 7)) for _ in range(256)]
last, ready = socket.socket(), select.poll()
last.setblocking(False)
last.connect_ex(("203.0.113.10", 7))
ready.register(last, select.POLLOUT)
print(ready.poll(200))
held.pop().close()
print(ready.poll()[0][1] == select.POLLOUT)`, allowing("203.0.113.10")...)...).prints("[]\nTrue\n").says("256 connections")
}
