"""The servers that the tests of --allow-host reach, in a network namespace that has nothing else.

Files are served from the working directory, and what the servers see is appended to its `events`.
"""

import asyncio
import base64
import contextlib
import hashlib
import os
import resource
import socket
import ssl
import struct
from collections.abc import Awaitable, Callable
from pathlib import Path

Reader, Writer = asyncio.StreamReader, asyncio.StreamWriter

ZONE = {
    "site.test": ["203.0.113.10"],
    "other.test": ["203.0.113.11"],
    "six.test": ["2001:db8::10"],
    "a.wild.test": ["203.0.113.10"],
    "b.c.wild.test": ["203.0.113.11"],
    "wild.test": ["203.0.113.10"],
    "notwild.test": ["203.0.113.10"],
    "inward.test": ["127.0.0.1"],
    "mixed.test": ["127.0.0.1", "203.0.113.11"],
    "own.test": ["203.0.113.12"],
    # The first of these has no route.
    "second.test": ["198.51.100.1", "203.0.113.11"],
}


def note(event: str) -> None:
    with open("events", "a") as events:
        print(event, file=events)


def own_address(writer: Writer) -> str:
    return str(writer.get_extra_info("sockname")[0]).removeprefix("::ffff:")


class NameServer(asyncio.DatagramProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert hasattr(transport, "sendto")
        self.send = transport.sendto

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        labels, at = [], 12
        while data[at]:
            labels.append(data[at + 1 : at + 1 + data[at]].decode())
            at += 1 + data[at]
        name, kind = ".".join(labels).lower(), data[at + 2]
        note(f"query {name}")
        family = socket.AF_INET if kind == 1 else socket.AF_INET6
        found = [socket.inet_pton(family, a) for a in ZONE.get(name, []) if (":" in a) == (kind == 28)]
        header = struct.pack("!5H", 0x8580 if name in ZONE else 0x8583, 1, len(found), 0, 0)
        answers = b"".join(struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(a)) + a for a in found)
        self.send(data[:2] + header + data[12 : at + 5] + answers, addr)


async def web(reader: Reader, writer: Writer) -> None:
    path = Path("." + (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().split("?")[0])
    if path == Path("."):
        body = own_address(writer).encode() + b"\n"
    elif path.exists():
        body = (path / "index.html" if path.is_dir() else path).read_bytes()
    else:
        writer.write(b"HTTP/1.0 404 Not Found\r\n\r\n")
        return
    writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


async def copy(reader: Reader, writer: Writer) -> None:
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def digest(reader: Reader, writer: Writer) -> None:
    """Answers only once the client has half-closed."""
    await asyncio.sleep(0.2)
    answer = hashlib.sha256(await reader.read()).hexdigest()
    note(f"digest {answer}")
    writer.write(answer.encode())


async def greet(reader: Reader, writer: Writer) -> None:
    """Speaks first and half-closes, and then listens."""
    writer.write(b"hello")
    writer.write_eof()
    note(f"heard {(await reader.read()).decode()}")


async def break_off(reader: Reader, writer: Writer) -> None:
    await reader.read(1)
    writer.write(b"partial")
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


async def proxy(reader: Reader, writer: Writer) -> None:
    """Takes every name for 203.0.113.11."""
    header = await reader.readuntil(b"\r\n\r\n")
    method, target = header.decode().split()[:2]
    if b"Proxy-Authorization: Basic " + base64.b64encode(b"user:s3cr@t") not in header:
        writer.write(b"HTTP/1.1 407 Who \x1b[31mare you\r\n\r\n")
        return
    note(f"proxy {method} {target}")
    far_reader, far_writer = await asyncio.open_connection("203.0.113.11", int(target.rsplit(":", 1)[1]))
    writer.write(b"HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n")
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def serve(port: int, handle: Callable[[Reader, Writer], Awaitable[None]], tls: ssl.SSLContext | None = None) -> None:
    async def connected(reader: Reader, writer: Writer) -> None:
        note(f"connection {own_address(writer)} {port}")
        with contextlib.suppress(OSError, EOFError):
            await handle(reader, writer)
        writer.close()

    listener = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    await asyncio.start_server(connected, sock=listener, backlog=4096, ssl=tls)


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    note("start")
    await asyncio.get_running_loop().create_datagram_endpoint(NameServer, local_addr=("127.0.0.1", 53))
    for port, handle in {80: web, 8080: web, 7: copy, 9: digest, 13: greet, 19: break_off, 3128: proxy}.items():
        await serve(port, handle)
    if os.path.exists("key.pem"):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain("cert.pem", "key.pem")
        await serve(443, web, tls)
    print("ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
