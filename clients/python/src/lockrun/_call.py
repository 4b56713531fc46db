"""A call to lockrun as a value, and the two ways to make it."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import select
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from ._errors import ERROR_OF_CODE, CommandError, SetupError, printable
from ._exchange import Ended, Exchange, Request
from ._result import Result
from ._terminal import TerminalExchange

P = ParamSpec("P")
T = TypeVar("T")

_RESULT_VERSION = 1
# A read that is under way gets these pauses to return in, since the caller may use its file next.
_READ_PAUSES = (0.001, 0.004, 0.015, 0.03)


@dataclass(frozen=True, kw_only=True)
class Call(Request, Generic[T]):
    parse: Callable[[Ended], T]
    exchange: Callable[[Request], Exchange | TerminalExchange] = Exchange

    def make(self) -> T:
        with closing(self.exchange(self)) as exchange:
            exchange.start()
            while exchange.ended is None:
                for sink, piece in exchange.pump(_wait(exchange.descriptors())):
                    sink(piece)
            for pause in _READ_PAUSES:
                if exchange.is_reading():
                    time.sleep(pause)
        return self.parse(exchange.ended)

    async def make_async(self) -> T:
        with closing(self.exchange(self)) as exchange:
            exchange.start()
            while exchange.ended is None:
                for sink, piece in exchange.pump(await _wait_async(exchange.descriptors())):
                    if inspect.isawaitable(outcome := sink(piece)):
                        await outcome
            for pause in _READ_PAUSES:
                if exchange.is_reading():
                    await asyncio.sleep(pause)
        return self.parse(exchange.ended)


def _wait(fds: list[int]) -> list[int]:
    """Returns the descriptors that are readable. A read of the only one can do the waiting itself."""
    if len(fds) == 1:
        return fds
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll()]


async def _wait_async(fds: list[int]) -> list[int]:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    readable: list[int] = []

    def note(fd: int) -> None:
        readable.append(fd)
        woken.set()

    try:
        for fd in fds:
            loop.add_reader(fd, note, fd)
        await woken.wait()
    finally:
        for fd in fds:
            loop.remove_reader(fd)
    return readable


def blocking(describe: Callable[P, Call[T]]) -> Callable[P, T]:
    @functools.wraps(describe)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return describe(*args, **kwargs).make()

    return call


def awaited(describe: Callable[P, Call[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(describe)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await describe(*args, **kwargs).make_async()

    return call


def _raise_any_error(ended: Ended, result: Result | None = None) -> None:
    if ended.error is not None:
        code = ended.error["code"]
        raise ERROR_OF_CODE.get(code, SetupError)(printable(ended.error["message"]), code, result)


def stdout_of(ended: Ended) -> bytes:
    _raise_any_error(ended)
    return ended.stdout


def nothing_of(ended: Ended) -> None:
    _raise_any_error(ended)


def report_of(ended: Ended) -> Any:
    return json.loads(stdout_of(ended))


def result_of(ended: Ended, check: bool) -> Result:
    result = None
    if ended.result is not None:
        if (version := ended.result["version"]) != _RESULT_VERSION:
            raise SetupError(f"lockrun's result has version {version}; upgrade this client to read it")
        result = Result.parse(ended.result, ended.stdout, ended.stderr, ended.messages, ended.turns)
    _raise_any_error(ended, result)
    assert result is not None
    if check and result.returncode != 0:
        raise CommandError(result)
    return result
