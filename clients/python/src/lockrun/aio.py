"""The same API for asyncio. Cancelling a call kills its command."""

from __future__ import annotations

from asyncio import CancelledError, to_thread
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _kept, _verbs
from ._box import fresh_name
from ._call import Call, awaited
from ._errors import LockrunError, UnavailableError
from ._options import BoxOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Box", "available", "changes", "run"]

run = awaited(_verbs.run)


async def available() -> bool:
    """Tells whether lockrun is installed, and can run a sandbox on this host."""
    try:
        return await _verbs.available().make_async()
    except UnavailableError:
        return False


class _Changes:
    """The `cow` changes that lockrun has kept. A result's `kept` is their id."""

    ls = staticmethod(awaited(_kept.ls))
    show = staticmethod(awaited(_kept.show))
    patch = staticmethod(awaited(_kept.patch))
    apply = staticmethod(awaited(_kept.apply))
    discard = staticmethod(awaited(_kept.discard))


changes = _Changes()


class _Opening(Coroutine[Any, Any, "Box"]):
    """A coroutine that gives a box, and that `async with` also takes."""

    def __init__(self, coroutine: Coroutine[Any, Any, Box]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Box]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Box:
        self._box = await self._coroutine
        return self._box

    async def __aexit__(self, *exception: object) -> None:
        await self._box.__aexit__(*exception)


async def _remove(box: Box) -> None:
    """Removes a box even if the task is cancelled meanwhile."""
    try:
        await box.rm(force=True)
    except CancelledError:
        with suppress(LockrunError):
            await to_thread(_verbs.rm(box, force=True).make)  # a thread outlasts a second cancellation
        raise


class Box(_verbs.Named):
    """A sandbox that persists between commands. `async with` removes one that it created or forked."""

    @classmethod
    def create(cls, name: str | None = None, **options: Unpack[BoxOptions]) -> _Opening:
        """Makes and starts a box. The options are the long flags of `lockrun box create`."""
        return _Opening(cls._make(name, lambda name: _verbs.create(name, options)))

    @classmethod
    def attach(cls, name: str) -> _Opening:
        """Returns a box that exists, in whatever state it is."""
        return _Opening(cls(name)._found())

    def fork(self, name: str | None = None) -> _Opening:
        """Makes a new box with this one's policy and a copy of its files."""
        return _Opening(self._make(name, lambda name: _verbs.fork(self, name)))

    @classmethod
    async def _make(cls, name: str | None, describe: Callable[[str], Call[None]]) -> Box:
        box = cls(fresh_name() if name is None else name, owned=True)
        try:
            await describe(box.name).make_async()
        except CancelledError:
            if name is None:  # nobody else could find it
                with suppress(LockrunError):
                    await _remove(box)
            raise
        return box

    async def _found(self) -> Box:
        await self.inspect()
        return self

    async def __aenter__(self) -> Box:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owned:
            await _remove(self)

    ls = staticmethod(awaited(_verbs.ls))
    gc = staticmethod(awaited(_verbs.gc))
    exec = awaited(_verbs.exec)
    sh = awaited(_verbs.sh)
    shell = awaited(_verbs.shell)
    spawn = awaited(_verbs.spawn)
    jobs = awaited(_verbs.jobs)
    logs = awaited(_verbs.logs)
    send = awaited(_verbs.send)
    wait = awaited(_verbs.wait)
    kill = awaited(_verbs.kill)
    read = awaited(_verbs.read)
    write = awaited(_verbs.write)
    copy_to = awaited(_verbs.copy_to)
    copy_from = awaited(_verbs.copy_from)
    export_tar = awaited(_verbs.export_tar)
    import_tar = awaited(_verbs.import_tar)
    pause = awaited(_verbs.pause)
    resume = awaited(_verbs.resume)
    stop = awaited(_verbs.stop)
    start = awaited(_verbs.start)
    rm = awaited(_verbs.rm)
    inspect = awaited(_verbs.inspect)
    port = awaited(_verbs.port)
    allow = awaited(_verbs.allow)
    diff = awaited(_verbs.diff)
    patch = awaited(_verbs.patch)
    snapshot = awaited(_verbs.snapshot)
    rollback = awaited(_verbs.rollback)
    apply = awaited(_verbs.apply)
    commit = awaited(_verbs.commit)
