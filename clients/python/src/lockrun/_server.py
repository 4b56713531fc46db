"""The `lockrun serve` children, and the pool that keeps them between calls. docs/protocol.md defines the frames."""

from __future__ import annotations

import atexit
import json
import os
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from ._errors import LockrunError, SetupError, UnavailableError, printable
from ._program import require_linux, start_program

LINGER = 60
"""The seconds after which an idle server exits. It is reused only in the first half of them."""

_PROTOCOL = 1
_HEADER = struct.Struct(">cI")
_KINDS = b"h12mnx"
_RECEIVE_SIZE = 1 << 16
_MOST_IDLE = 8


def frame(kind: bytes, body: bytes) -> bytes:
    return _HEADER.pack(kind, len(body)) + body


def _inheritance() -> tuple[object, ...]:
    """Returns what a server takes from this process only once. One that took anything else must not be reused."""
    program = os.environ.get("LOCKRUN_BIN"), os.environ.get("PATH")
    return program, os.getresuid(), os.getresgid(), os.getgroups()


class Server:
    """One child, with a socket for all three of its streams."""

    def __init__(self) -> None:
        self.inheritance = _inheritance()
        self.idle_since = 0.0
        self._received = bytearray()
        self._has_greeted = False
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._socket.setblocking(True)  # whatever the default timeout is
                theirs.setblocking(True)
                self._process = start_program(["serve"], stdin=theirs, stdout=theirs, stderr=theirs)
            except BaseException:
                self._socket.close()
                raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, frames: bytes) -> None:
        with suppress(ConnectionError):  # `receive` finds out why it has ended
            self._socket.sendall(frames, socket.MSG_NOSIGNAL)

    def receive(self) -> Iterator[tuple[bytes, bytes]]:
        """Waits for one read, and yields the kind and the body of each frame that it completes."""
        data, received = self._read(), self._received
        received += data
        while len(received) >= _HEADER.size and received[0] in _KINDS:
            kind, size = _HEADER.unpack_from(received)
            if len(received) < _HEADER.size + size:
                break
            body = bytes(received[_HEADER.size : _HEADER.size + size])
            del received[: _HEADER.size + size]
            if kind == b"h":
                self._greet(json.loads(body)["protocol"])
            else:
                yield kind, body
        if not data:
            raise self._ending()

    def is_reusable(self) -> bool:
        return time.monotonic() - self.idle_since < LINGER / 2 and self._process.poll() is None

    def close(self) -> None:
        """Kills the server, and so any command that it is running."""
        with self._socket, suppress(PermissionError):  # after a change of user, closing its input has to do
            self._process.kill()
        self._process.wait()

    def disown(self) -> None:
        """Lets go of a server that belongs to the process that this one was forked from."""
        self._process.returncode = 0
        self._socket.close()

    def _read(self) -> bytes:
        try:
            return self._socket.recv(_RECEIVE_SIZE)
        except ConnectionResetError:
            return b""

    def _greet(self, protocol: int) -> None:
        if protocol != _PROTOCOL:
            raise UnavailableError(f"lockrun speaks protocol {protocol}, and this client {_PROTOCOL}; upgrade both")
        self._has_greeted = True

    def _ending(self) -> LockrunError:
        status = self._process.wait()
        if status < 0:
            return SetupError(f"lockrun was killed by signal {-status}")
        said = printable(self._received[:2000].decode(errors="replace").strip())
        if not self._has_greeted:
            return UnavailableError(f"lockrun serve did not start, so lockrun may be older than this client: {said}")
        return SetupError(f"lockrun exited with status {status} during the call: {said}")


class Pool:
    """Gives each call a server of its own. Between bursts of calls that overlap, it keeps only one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a signal's handler may make a call
        self._servers: list[Server] = []
        """All of them, the oldest first."""
        self._busy: set[Server] = set()

    def take(self) -> Server:
        require_linux()
        inheritance = _inheritance()
        with self.lock:  # so that a fork never sees a server half made
            for server in self._idle():
                if server.inheritance == inheritance and server.is_reusable():
                    break
                self.discard(server)
            else:
                self._servers.append(server := Server())
            self._busy.add(server)
            return server

    def give_back(self, server: Server) -> None:
        server.idle_since = time.monotonic()
        with self.lock:
            self._busy.discard(server)
            for spare in self._idle()[_MOST_IDLE if self._busy else 1 :]:
                self.discard(spare)

    def discard(self, server: Server) -> None:
        with self.lock:
            self._servers = [other for other in self._servers if other is not server]
            self._busy.discard(server)
            server.close()

    def close_idle(self) -> None:
        with self.lock:
            for server in self._idle():
                self.discard(server)

    def after_fork(self) -> None:
        for server in self._servers:
            server.disown()
        self.lock, self._servers, self._busy = threading.RLock(), [], set()

    def _idle(self) -> list[Server]:
        return [server for server in self._servers if server not in self._busy]


pool = Pool()
atexit.register(pool.close_idle)
if hasattr(os, "register_at_fork"):  # the package must import anywhere, to say that it needs Linux
    os.register_at_fork(
        before=lambda: pool.lock.acquire(), after_in_parent=lambda: pool.lock.release(), after_in_child=pool.after_fork
    )
