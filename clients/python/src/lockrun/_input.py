"""A call's input, read so that a slow source holds up neither the call nor an event loop."""

from __future__ import annotations

import io
import os
import queue
import select
import socket
import stat
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

Input = bytes | bytearray | memoryview | str | IO[bytes] | io.IOBase

CHUNK = 1 << 16
_LARGEST_PIECE = 1 << 18
_WIDEST_CHARACTER = 4


class Source:
    """Input that is all in memory, and the base of the others."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._size = CHUNK // 2

    def read(self) -> bytes | None:
        """Returns the next piece, b"" at the end, or None until `fileno` is readable. It never waits."""
        return _encoded(self._file.read(self._next_size()))

    def _next_size(self) -> int:
        """Grows, since each piece costs a round trip, while a command that wants little should take little."""
        self._size = min(2 * self._size, _LARGEST_PIECE)
        return self._size

    def is_exhausted(self) -> bool:
        """Tells whether a short read is known to have been the last."""
        return type(self) is Source

    def fileno(self) -> int:
        return int(self._file.fileno())

    def is_reading(self) -> bool:
        """Tells whether a thread is using the caller's file."""
        return False

    def close(self) -> None:
        """Leaves the caller's file open."""


def source_of(data: Input) -> Source:
    if isinstance(data, str):
        data = data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return Source(io.BytesIO(data))
    if type(data) in (io.BytesIO, io.StringIO):
        return Source(data)
    return _Polled(data) if _can_be_polled(data) else _Threaded(data)


def _encoded(piece: bytes | str | None) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece or b""


def _bytes_waiting(fd: int) -> int:
    import fcntl  # the package must import anywhere, to say that it needs Linux
    import termios

    try:
        return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:  # a device that does not say
        return 0


def _can_be_polled(file: Any) -> bool:
    """Is true of a plain file object on a pipe, terminal or socket. Any other may wait for more than its descriptor."""
    if type(file) is io.TextIOWrapper:
        file = file.buffer
    if type(file) in (io.BufferedReader, io.BufferedRandom):
        file = file.raw
    if type(file) is socket.SocketIO:
        connection = getattr(file, "_sock", None)
        return type(connection) is socket.socket and not connection.gettimeout()
    return type(file) is io.FileIO and stat.S_IFMT(os.fstat(file.fileno()).st_mode) not in (stat.S_IFREG, stat.S_IFBLK)


class _Polled(Source):
    """Takes only what has come, so what comes after the call is still the caller's."""

    def read(self) -> bytes | None:
        fd, poller = self.fileno(), select.poll()
        poller.register(fd, select.POLLIN)
        events, was_blocking = sum(event for _, event in poller.poll(0)), os.get_blocking(fd)
        # The file object may have data in its buffer, so it is asked even if the descriptor has none.
        os.set_blocking(fd, False)
        try:
            if isinstance(self._file, io.TextIOWrapper):
                return self._read_text(events)
            piece: bytes | None = getattr(self._file, "read1", self._file.read)(CHUNK)
        finally:
            os.set_blocking(fd, was_blocking)
        return piece if piece or events else None

    def _read_text(self, events: int) -> bytes | None:
        # A read loses its text if it meets half a character, so a long one must stay within what has come.
        if (surely_whole := _bytes_waiting(self.fileno()) // _WIDEST_CHARACTER - 2) > 0:
            return _encoded(self._file.read(surely_whole))
        characters: list[str] = []
        try:
            while len(characters) < CHUNK and (character := self._file.read(1)):
                characters.append(character)
        except UnicodeDecodeError as error:
            is_cut_short = error.reason.startswith(("unexpected end", "incomplete", "truncated"))
            if not is_cut_short or self._has_ended():
                raise
            events = 0
        return "".join(characters).encode() if characters or events else None

    def _has_ended(self) -> bool:
        poller = select.poll()
        poller.register(self.fileno(), select.POLLRDHUP | select.POLLIN)
        return any(event & select.POLLRDHUP or event == select.POLLHUP for _, event in poller.poll(0))


class _Threaded(Source):
    """Reads in a thread. That is a daemon, since a read cannot be interrupted."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._read = _partial_reader(file)
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._asked = False
        self._answer: bytes | BaseException | None = None
        self._answered, self._bell = os.pipe()
        threading.Thread(target=self._serve, name="lockrun input", daemon=True).start()

    def _serve(self) -> None:
        while self._requests.get():
            answer: bytes | BaseException
            try:
                answer = _encoded(self._read(self._next_size()))
            except BaseException as error:  # the call raises it
                answer = error
            with self._lock:
                self._answer = answer
                if self._bell >= 0:
                    os.write(self._bell, b".")

    def read(self) -> bytes | None:
        with self._lock:
            answer, self._answer = self._answer, None
            if answer is not None:
                os.read(self._answered, 1)
            elif not self._asked:
                self._requests.put(True)
            self._asked = answer is None
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def fileno(self) -> int:
        return self._answered

    def is_reading(self) -> bool:
        return self._asked and self._answer is None

    def close(self) -> None:
        self._requests.put(False)
        with self._lock:
            os.close(self._answered)
            os.close(self._bell)
            self._bell = -1


def _partial_reader(file: Any) -> Callable[[int], Any]:
    """Prefers `read1`, which does not wait for a whole chunk, unless it would bypass a subclass's own `read`."""
    owner = next((kind for kind in type(file).__mro__ if "read" in vars(kind)), object)
    reader: Callable[[int], Any] = file.read1 if "read1" in vars(owner) else file.read
    return reader
