package integration

import (
	"slices"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// threeServers listen on three kinds of address, and answer once the client has half-closed.
const threeServers = `
import asyncio, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
async def answer(reader, writer):
    writer.write((await reader.read()).upper())
    writer.close()
async def echo(reader, writer):
    while data := await reader.read(1 << 16):
        writer.write(data)
async def main():
    for port, address in enumerate(["127.0.0.1", "::1", "0.0.0.0"], 5001):
        await asyncio.start_server(answer, address, port)
    await asyncio.start_server(echo, "127.0.0.1", 5007, backlog=1024)
    print("ready", flush=True)
    await asyncio.Event().wait()
asyncio.run(main())`

const ask = `
import socket, sys
for target in sys.argv[1:]:
    try:
        s = socket.create_connection(target.rsplit(":", 1))
        s.sendall(b"hello")
        s.shutdown(socket.SHUT_WR)
        print(s.recv(99).decode())
    except OSError:
        print("failed")`

func (n *online) pythonUnconfined(program string, args ...string) outcome {
	n.t.Helper()
	return n.finish(n.program(slices.Concat(n.wrapper, []string{"python3", "-c", program}, args)...))
}

func TestPublish(t *testing.T) {
	n := newOnline(t)
	server := testbed.Start(t, n.lockrun(python(threeServers,
		"-p", "5001", "-p", "6002:5002", "-p", "6003:5003", "-p", "0.0.0.0:7001:5001", "-p", "[::1]:7003:5003", "-p", "5004")...))
	server.Await("ready")
	n.pythonUnconfined(ask, "127.0.0.1:5001", "127.0.0.1:6002", "127.0.0.1:6003", "203.0.113.10:7001", "::1:7003").
		prints(lines("HELLO", "HELLO", "HELLO", "HELLO", "HELLO"))
	n.pythonUnconfined(ask, "203.0.113.10:5001", "2001:db8::10:7001", "127.0.0.1:5003", "127.0.0.1:5004").
		prints(lines("failed", "failed", "failed", "failed"))
}

func TestPublishedPortInUse(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.inside("echo ran", "-p", "8080:8000").isRefused("--publish 8080:8000", "127.0.0.1:8080", "in use")
	n.inside("echo ran", "-p", "5000:1", "-p", "5000:2").isRefused("5000:2", "in use")
}

func TestPublishAtAFreePort(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.write("servers.py", threeServers)
	n.write("ask.py", ask)
	n.unconfined(`coproc { exec $LOCKRUN -p 0:5001 -- python3 servers.py 2>&1; }
		while read -r line <&$COPROC && [ "$line" != ready ]; do [[ $line != *"port 5001 is published at "* ]] || address=${line##* }; done
		python3 ask.py $address; kill $COPROC_PID`).prints("HELLO\n")
}

func TestPublishOpensNoWayOut(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.run(visiting([]string{"-p", "5000:80"}, "127.0.0.1:80", "127.0.0.1:5000", "203.0.113.10:80")...).
		prints(lines("ECONNREFUSED", "ECONNREFUSED", "ENETUNREACH"))

	// With no server inside, a published port does not lead on to the host's port of that number.
	idle := testbed.Start(t, n.lockrun(shell("echo ready; exec sleep 999", "-p", "5000:7", "--allow-host", "localhost:7")...))
	idle.Await("ready")
	n.pythonUnconfined(ask, "127.0.0.1:5000").prints("failed\n")
	n.wantEvents("connection")
}

func TestPublishWebServer(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	n.write("page", "served\n")
	testbed.Start(t, n.lockrun("-p", "5000:8000", "--", "python3", "-u", "-m", "http.server", "8000")).Await("Serving")
	n.unconfined("curl -sS http://localhost:5000/page").prints("served\n")
}

func TestPublishThousandConnections(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	testbed.Start(t, n.lockrun(python(threeServers, "-p", "5007")...)).Await("ready")
	n.pythonUnconfined(thousandClients, "127.0.0.1", "5007").prints("1000\n")
}
