"""lockrun.aio. Its verbs are those of the blocking API, so these tests are about waiting and cancelling."""

import asyncio
import inspect
import os
import random
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import pytest
from support import Sleepers, eventually

import lockrun
from lockrun import aio


def test_the_two_apis_have_the_same_methods_and_parameters() -> None:
    def parameters(box: type) -> dict[str, list[str]]:
        public = [name for name in dir(box) if not name.startswith("_")]
        return {name: list(inspect.signature(getattr(box, name)).parameters) for name in public}

    assert parameters(aio.Box) == parameters(lockrun.Box)


def test_run() -> None:
    async def scenario() -> None:
        assert await aio.available()
        data = os.urandom(1_000_000)
        assert (await aio.run(["cat"], input=data)).stdout == data
        with pytest.raises(lockrun.CommandError):
            await aio.run(["false"], check=True)

    asyncio.run(scenario())


def test_a_box_comes_by_with_by_await_or_by_task() -> None:
    async def scenario() -> None:
        async with aio.Box.create() as first, await first.fork() as second:
            third = await asyncio.create_task(aio.Box.create())
            async with aio.Box.attach(third.name):
                assert {report["name"] for report in await aio.Box.ls()} == {first.name, second.name, third.name}
        assert [report["name"] for report in await aio.Box.ls()] == [third.name]

    asyncio.run(scenario())


def test_output_streams_to_a_coroutine_while_the_command_runs() -> None:
    async def scenario() -> None:
        async with aio.Box.create() as box:
            script = "echo waiting >&2; until test -e answer; do sleep 0.02; done; cat answer"
            result = await box.exec(
                ["sh", "-c", script], on_stderr=lambda piece: box.write("answer", piece), timeout=30
            )
            assert (result.stdout, result.stderr) == (b"waiting\n", b"")

    asyncio.run(scenario())


@pytest.mark.parametrize("verb", ["run", "exec", "sh"])
def test_cancelling_kills_the_commands_tree(verb: str) -> None:
    sleepers = Sleepers()

    async def scenario() -> None:
        async with aio.Box.create() as box:
            calls: dict[str, Callable[[], Coroutine[Any, Any, lockrun.Result]]] = {
                "run": lambda: aio.run(["sh", "-c", sleepers.script]),
                "exec": lambda: box.exec(["sh", "-c", sleepers.script]),
                "sh": lambda: box.sh(sleepers.script),
            }
            task = asyncio.create_task(calls[verb]())
            await asyncio.to_thread(eventually, lambda: sleepers.count() == 2)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(eventually, lambda: sleepers.count() == 0)
            assert (await box.sh("echo usable")).stdout == b"usable\n"

    asyncio.run(scenario())


def test_cancelling_at_any_moment_leaves_no_box_and_no_descriptor() -> None:
    async def use_a_box() -> None:
        async with aio.Box.create() as box:
            await box.exec(["true"])

    async def scenario() -> None:
        loop, generator = asyncio.get_running_loop(), random.Random(1)
        began = loop.time()
        await use_a_box()
        duration, before = loop.time() - began, os.listdir("/proc/self/fd")
        for _ in range(20):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(use_a_box(), generator.uniform(0, duration))
            assert await aio.Box.ls() == []
        assert os.listdir("/proc/self/fd") == before

    asyncio.run(scenario())
