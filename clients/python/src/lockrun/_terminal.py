"""A call on this program's own streams. A server has other streams, so this one starts lockrun itself."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from ._exchange import Ended, Request, Sink, log_message
from ._program import start_program


class TerminalExchange:
    """Is an `Exchange` for a box's verb with a result. That, the messages and any error come on one pipe."""

    def __init__(self, request: Request) -> None:
        self.ended: Ended | None = None
        self._args = request.args
        self._lines = b""
        self._resources = ExitStack()

    def start(self) -> None:
        self._pipe, theirs = os.pipe()
        self._resources.callback(os.close, self._pipe)
        try:
            args = [*self._args[:2], f"--result=/dev/fd/{theirs}", *self._args[2:]]
            env = {**os.environ, "LOCKRUN_MESSAGE_FD": str(theirs)}
            self._process = start_program(args, pass_fds=[theirs], env=env)
        finally:
            os.close(theirs)
        self._resources.callback(self._process.wait)
        self._resources.callback(self._process.kill)

    def descriptors(self) -> list[int]:
        return [self._pipe]

    def pump(self, readable: Sequence[int]) -> Iterator[tuple[Sink, bytes]]:
        if piece := os.read(self._pipe, 1 << 16):
            self._lines += piece
        else:
            self._end(self._process.wait())
        return iter(())

    def is_reading(self) -> bool:
        return False

    def close(self) -> None:
        self._resources.close()

    def _end(self, status: int) -> None:
        result, error, messages = None, None, []
        for line in self._lines.decode(errors="replace").split("\n")[:-1]:
            if line.startswith("lockrun: "):
                messages.append(line.removeprefix("lockrun: "))
                log_message(messages[-1])
            elif "code" in (report := json.loads(line)):
                error = {"code": report["code"], "message": report["error"]}
            else:
                result = report
        if result is None and error is None:
            error = {"code": "failed", "message": f"lockrun ended with status {status} and no report"}
        self.ended = Ended(status, result, error, messages)
