"""One lockrun process and its pipes. Blocking and asyncio calls differ only in how they wait on it."""

from __future__ import annotations

import errno
import io
import os
import select
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ._errors import SetupError, UnavailableError
from ._input import CHUNK, Input, source_of

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class Ended:
    """All that a lockrun process gave back."""

    status: int
    stdout: bytes
    stderr: bytes
    messages: bytes
    result: bytes
    order: bytes


def find_binary() -> str:
    if sys.platform != "linux":
        raise UnavailableError(f"lockrun needs Linux, and this is {sys.platform}; use WSL2 or a virtual machine")
    named = os.environ.get("LOCKRUN_BIN")
    if found := shutil.which(named or "lockrun"):
        return found
    if named:
        raise UnavailableError(f"LOCKRUN_BIN is {named!r}, which is not an executable file")
    raise UnavailableError("the lockrun program is not on PATH; install it, or set LOCKRUN_BIN to its path")


class Child:
    """Call `start`, then `pump` until `is_done`, then `finish`. Always call `close`."""

    def __init__(self, on_stdout: Sink | None, on_stderr: Sink | None, inherits_streams: bool) -> None:
        self._inherits_streams = inherits_streams
        self._kept = stdout, stderr, *reports = [io.BytesIO() for _ in range(5)]
        self._sinks = (on_stdout or stdout.write, on_stderr or stderr.write, *(report.write for report in reports))
        self._keeps_output = on_stdout is None and on_stderr is None and not inherits_streams
        self._outputs: dict[int, Sink] = {}
        self._stdin: int | None = None
        self._source = source_of(b"")
        self._unsent = b""
        self._resources = ExitStack()

    def start(
        self, verb: Sequence[str], args: Sequence[str], source: Input | None, has_result: bool, env: Mapping[str, str]
    ) -> None:
        binary = find_binary()
        self._poller = self._resources.enter_context(select.epoll())
        self._resources.callback(self._close_pipes)
        with ExitStack() as childs_ends:
            stdout, stderr, messages, result, order = (self._open_output(sink, childs_ends) for sink in self._sinks)
            named = {"LOCKRUN_MESSAGE_FD": messages}
            if has_result and self._keeps_output:
                named["LOCKRUN_ORDER_FD"] = order
            stdin = subprocess.DEVNULL if source is None else self._open_input(source, childs_ends)
            try:
                self._process = subprocess.Popen(
                    [binary, *verb, *([f"--result=/dev/fd/{result}"] if has_result else []), *args],
                    stdin=None if self._inherits_streams else stdin,
                    stdout=None if self._inherits_streams else stdout,
                    stderr=None if self._inherits_streams else stderr,
                    pass_fds=[*named.values(), *([result] if has_result else [])],
                    env={**os.environ, **env, **{name: str(fd) for name, fd in named.items()}},
                )
            except OSError as error:
                if error.errno == errno.E2BIG:
                    raise SetupError("the arguments are too long for Linux; pass large text as input=") from None
                if error.filename == binary:
                    raise UnavailableError(f"cannot run {binary}: {error.strerror}") from None
                raise
            # These run first: a lockrun that saw its input close would take a part for the whole.
            self._resources.callback(self._process.wait)
            self._resources.callback(self._process.kill)

    def fileno(self) -> int:
        """Is readable whenever `pump` would not block."""
        return self._poller.fileno()

    def is_done(self) -> bool:
        return not self._outputs

    def pump(self, block: bool) -> Iterator[tuple[Sink, bytes]]:
        """Sends some input, and yields each piece of output with the function that takes it."""
        for fd, _ in self._poller.poll(None if block else 0):
            if fd == self._stdin:
                self._feed(fd)
            elif fd not in self._outputs:  # the source has more
                self._poller.unregister(fd)
                if self._stdin is not None:
                    self._poller.register(self._stdin, select.EPOLLOUT)
            elif piece := os.read(fd, CHUNK):
                yield self._outputs[fd], piece
            else:
                del self._outputs[fd]
                self._drop(fd)

    def is_reading(self) -> bool:
        """Tells whether a read of the caller's input has yet to return."""
        return self._source.is_reading()

    def finish(self) -> Ended:
        # lockrun holds its pipes until it exits, so this wait is brief.
        return Ended(self._process.wait(), *(kept.getvalue() for kept in self._kept))

    def close(self) -> None:
        """Kills lockrun if it still runs, and so its command."""
        self._resources.close()

    def _open_output(self, sink: Sink, childs_ends: ExitStack) -> int:
        ours, theirs = os.pipe()
        self._outputs[ours] = sink
        while theirs <= 2:  # this process has closed a standard stream, whose number the child needs
            childs_ends.callback(os.close, theirs)
            theirs = os.dup(theirs)
        childs_ends.callback(os.close, theirs)
        self._poller.register(ours, select.EPOLLIN)
        return theirs

    def _open_input(self, source: Input, childs_ends: ExitStack) -> int:
        theirs, self._stdin = os.pipe()
        childs_ends.callback(os.close, theirs)
        self._source = source_of(source)
        self._resources.callback(self._source.close)
        os.set_blocking(self._stdin, False)
        self._poller.register(self._stdin, select.EPOLLOUT)
        return theirs

    def _feed(self, fd: int) -> None:
        piece = self._unsent or self._source.read()
        if piece is None:
            self._poller.unregister(fd)
            self._poller.register(self._source.fileno(), select.EPOLLIN)
            return
        if piece:
            try:
                self._unsent = piece[os.write(fd, piece) :]
                return
            except BlockingIOError:
                self._unsent = piece
                return
            except BrokenPipeError:
                pass  # the command wants no more
        self._stdin = None
        self._drop(fd)

    def _drop(self, fd: int) -> None:
        self._poller.unregister(fd)
        os.close(fd)

    def _close_pipes(self) -> None:
        for fd in (*self._outputs, self._stdin):
            if fd is not None:
                os.close(fd)
