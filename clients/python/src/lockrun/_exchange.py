"""One call's traffic with a server. Blocking and asyncio calls differ only in how they wait on it."""

from __future__ import annotations

import io
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ._errors import SetupError
from ._input import CHUNK, Input, source_of
from ._result import Report, Turn
from ._server import LINGER, Server, frame, pool

Sink = Callable[[bytes], object]

_LONGEST_ARGUMENT = 128 << 10
_log = logging.getLogger("lockrun")


@dataclass(frozen=True)
class Request:
    args: Sequence[str]
    input: Input | None = None
    on_stdout: Sink | None = None
    on_stderr: Sink | None = None
    has_result: bool = False
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ended:
    """All that a call gave back."""

    status: int
    result: Report | None
    error: Report | None
    messages: list[str]
    stdout: bytes = b""
    stderr: bytes = b""
    turns: Sequence[Turn] = ()


def log_message(message: str) -> None:
    _log.log(logging.WARNING if message.startswith("degraded:") else logging.INFO, "lockrun: %s", message)


def _variable_frames(variables: Mapping[str, str]) -> bytes:
    return b"".join(frame(b"e", os.fsencode(f"{name}={value}")) for name, value in variables.items())


class _Environment:
    """Encodes `os.environ` only when it has changed. That takes as long as all the rest of a call's Python."""

    def __init__(self) -> None:
        self._latest: tuple[object, bytes] = None, b""

    def frames(self) -> bytes:
        variables = getattr(os.environ, "_data", os.environ)  # comparing the mapping itself would decode it
        seen, frames = self._latest
        if seen != variables:
            self._latest = _, frames = dict(variables), _variable_frames(os.environ)
        return frames


_environment = _Environment()


class Exchange:
    """Call `start`, then `pump` until `ended` is set. Always call `close`."""

    def __init__(self, request: Request) -> None:
        self.ended: Ended | None = None
        self._request = request
        self._server: Server | None = None
        self._kept = io.BytesIO(), io.BytesIO()
        self._sinks = request.on_stdout or self._kept[0].write, request.on_stderr or self._kept[1].write
        self._keeps_output = request.on_stdout is None and request.on_stderr is None
        self._turns: list[Turn] = []
        self._messages: list[str] = []
        self._source = source_of(b"" if request.input is None else request.input)
        self._owes_input = request.input is not None
        self._input_has_ended = False

    def start(self) -> None:
        frames = self._call_frames()
        if self._owes_input:
            frames += self._input_frames()
        self._server = pool.take()
        self._server.send(frames)

    def descriptors(self) -> list[int]:
        """Returns those to wait on. `pump` needs one of them to be readable, unless it is the only one."""
        assert self._server is not None
        return [self._server.fileno(), *([self._source.fileno()] if self._owes_input else [])]

    def pump(self, readable: Sequence[int]) -> Iterator[tuple[Sink, bytes]]:
        """Sends some input, and yields each piece of output with the function that takes it."""
        assert self._server is not None
        for kind, body in self._server.receive() if self._server.fileno() in readable else ():
            if kind == b"n":
                self._owes_input = not self._input_has_ended
            elif kind == b"m":
                self._messages.append(body.decode(errors="replace"))
                log_message(self._messages[-1])
            elif kind == b"x":
                self._end(json.loads(body))
                return
            else:
                stream = 0 if kind == b"1" else 1
                self._note_turn(stream, len(body))
                yield self._sinks[stream], body
        if self._owes_input:
            self._server.send(self._input_frames())

    def is_reading(self) -> bool:
        """Tells whether a read of the caller's input has yet to return."""
        return self._source.is_reading()

    def close(self) -> None:
        """Kills the server if the call has not ended, and so its command."""
        try:
            if self._server is not None:
                (pool.discard if self.ended is None else pool.give_back)(self._server)
        finally:
            self._source.close()

    def _call_frames(self) -> bytes:
        request = self._request
        args = [os.fsencode(arg) for arg in request.args]
        if any(b"\0" in arg for arg in args):
            raise ValueError("embedded null byte")
        if any(len(arg) >= _LONGEST_ARGUMENT for arg in args):
            raise SetupError("the arguments are too long for Linux; pass large text as input=")
        frames = [frame(b"a", arg) for arg in args]
        frames += _environment.frames(), _variable_frames(request.env)
        with suppress(OSError):  # it has been deleted
            frames.append(frame(b"d", os.getcwdb()))
        settings = {
            "input": request.input is not None,
            "result": request.has_result,
            "ordered": request.has_result and self._keeps_output,
            "linger": LINGER,
        }
        return b"".join([*frames, frame(b"c", json.dumps(settings).encode())])

    def _input_frames(self) -> bytes:
        piece = self._source.read()
        if piece is None:
            return b""
        self._owes_input, self._input_has_ended = False, not piece
        if piece and len(piece) < CHUNK and self._source.is_exhausted():  # this saves a round trip
            self._input_has_ended = True
            return frame(b"i", piece) + frame(b"i", b"")
        return frame(b"i", piece)

    def _note_turn(self, stream: int, size: int) -> None:
        if self._turns and self._turns[-1][0] == stream:
            size += self._turns.pop()[1]
        if self._keeps_output:
            self._turns.append((stream, size))

    def _end(self, outcome: Report) -> None:
        stdout, stderr = (kept.getvalue() for kept in self._kept)
        self.ended = Ended(
            outcome["status"], outcome.get("result"), outcome.get("error"), self._messages, stdout, stderr, self._turns
        )
