"""A call to lockrun as a value, and the two ways to make it."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

from ._child import Child, Ended, Sink
from ._errors import ERROR_OF_CODE, CommandError, SetupError, printable
from ._input import Input
from ._result import Result

P = ParamSpec("P")
T = TypeVar("T")

_OWN_FAILURE = 125
_RESULT_VERSION = 1
# A read that is under way gets these pauses to return in, since the caller may use its file next.
_READ_PAUSES = (0.001, 0.004, 0.015, 0.03)
_log = logging.getLogger("lockrun")


@dataclass(frozen=True)
class Call(Generic[T]):
    verb: Sequence[str]
    args: Sequence[str]
    parse: Callable[[Ended], T]
    input: Input | None = None
    on_stdout: Sink | None = None
    on_stderr: Sink | None = None
    has_result: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    inherits_streams: bool = False

    def make(self) -> T:
        with closing(Child(self.on_stdout, self.on_stderr, self.inherits_streams)) as child:
            child.start(self.verb, self.args, self.input, self.has_result, self.env)
            while not child.is_done():
                for sink, piece in child.pump(block=True):
                    sink(piece)
            for pause in _READ_PAUSES:
                if child.is_reading():
                    time.sleep(pause)
            return self.parse(child.finish())

    async def make_async(self) -> T:
        with closing(Child(self.on_stdout, self.on_stderr, self.inherits_streams)) as child:
            child.start(self.verb, self.args, self.input, self.has_result, self.env)
            while not child.is_done():
                await _readable(child.fileno())
                for sink, piece in child.pump(block=False):
                    if inspect.isawaitable(outcome := sink(piece)):
                        await outcome
            for pause in _READ_PAUSES:
                if child.is_reading():
                    await asyncio.sleep(pause)
            return self.parse(child.finish())


async def _readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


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


def _messages(ended: Ended) -> list[str]:
    lines = ended.messages.decode(errors="replace").split("\n")
    messages = [line.removeprefix("lockrun: ") for line in lines if line.startswith("lockrun: ")]
    for message in messages:
        _log.log(logging.WARNING if message.startswith("degraded:") else logging.INFO, "lockrun: %s", message)
    return messages


def _failure(ended: Ended, messages: list[str], result: Result | None = None) -> SetupError:
    for line in ended.messages.splitlines():
        if line.startswith(b"{"):
            report = json.loads(line)
            return ERROR_OF_CODE.get(report["code"], SetupError)(printable(report["error"]), report["code"], result)
    if ended.status < 0:
        return SetupError(f"lockrun was killed by signal {-ended.status}")
    if ended.status >= _OWN_FAILURE and messages:
        return SetupError(messages[-1], result=result)
    return SetupError(f"lockrun exited with status {ended.status} and no report: {ended.stderr[-2000:]!r}")


def stdout_of(ended: Ended) -> bytes:
    messages = _messages(ended)
    if ended.status != 0:
        raise _failure(ended, messages)
    return ended.stdout


def nothing_of(ended: Ended) -> None:
    stdout_of(ended)


def report_of(ended: Ended) -> Any:
    return json.loads(stdout_of(ended))


def result_of(ended: Ended, check: bool) -> Result:
    messages = _messages(ended)
    if not ended.result.endswith(b"\n"):
        raise _failure(ended, messages)
    report = json.loads(ended.result)
    if report["version"] != _RESULT_VERSION:
        raise SetupError(f"lockrun's result has version {report['version']}; upgrade this client to read it")
    result = Result.parse(report, ended.stdout, ended.stderr, messages, ended.order)
    # A program that is missing or not executable is the command's failure, as in a shell.
    if result.reason == "setup" and result.returncode == _OWN_FAILURE:
        raise _failure(ended, messages, result)
    if check and result.returncode != 0:
        raise CommandError(result)
    return result
