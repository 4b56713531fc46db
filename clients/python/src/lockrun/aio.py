"""The same API for asyncio. Cancelling a call kills its command."""

from __future__ import annotations

from asyncio import CancelledError, to_thread
from collections.abc import Coroutine, Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _kept, _stores, _verbs
from ._call import Call, awaited
from ._errors import LockrunError, UnavailableError
from ._options import BoxOptions, Duration

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Box", "available", "changes", "check", "explain", "homes", "images", "presets", "run"]

run = awaited(_verbs.run)
explain = awaited(_verbs.explain)
check = awaited(_verbs.check)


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


class _Images:
    """The store of OCI images, for `image=`."""

    pull = staticmethod(awaited(_stores.pull_image))
    import_tar = staticmethod(awaited(_stores.import_image))
    export_tar = staticmethod(awaited(_stores.export_image))
    ls = staticmethod(awaited(_stores.list_images))
    rm = staticmethod(awaited(_stores.remove_images))
    prune = staticmethod(awaited(_stores.prune_images))


class _Presets:
    """The policy files that `preset=` can name."""

    ls = staticmethod(awaited(_stores.list_presets))
    show = staticmethod(awaited(_stores.show_preset))


class _Homes:
    """The homes that `home="project"` keeps."""

    ls = staticmethod(awaited(_stores.list_homes))
    rm = staticmethod(awaited(_stores.remove_homes))
    prune = staticmethod(awaited(_stores.prune_homes))


changes, images, presets, homes = _Changes(), _Images(), _Presets(), _Homes()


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


async def _remove(names: Sequence[str]) -> None:
    """Removes boxes even if the task is cancelled meanwhile."""
    try:
        await _verbs.remove_boxes(names).make_async()
    except CancelledError:
        with suppress(LockrunError):
            await to_thread(_verbs.remove_boxes(names).make)  # a thread outlasts a second cancellation
        raise


class Box(_verbs.Named):
    """A sandbox that persists between commands. `async with` removes one that it created or forked."""

    @classmethod
    def create(cls, name: str | None = None, **options: Unpack[BoxOptions]) -> _Opening:
        """Makes and starts a box. The options are the long flags of `lockrun box create`."""
        return _Opening(cls._create(name, options))

    @classmethod
    def attach(cls, name: str) -> _Opening:
        """Returns a box that exists, in whatever state it is."""
        return _Opening(cls(name)._found())

    def fork(self, name: str | None = None, *, from_: str | None = None, ttl: Duration | None = None) -> _Opening:
        """Makes a new box with this one's policy, and its files as they are or as in the snapshot `from_`."""

        async def only_fork() -> Box:
            return (await self.forks(1 if name is None else [name], from_=from_, ttl=ttl))[0]

        return _Opening(only_fork())

    async def forks(
        self, names: Sequence[str] | int, *, from_: str | None = None, ttl: Duration | None = None
    ) -> list[Box]:
        """Makes several forks in one call: one for each name, or that many with fresh names."""
        new = _verbs.NewNames(names)
        return await self._make(new, _verbs.fork(self, new, from_, ttl)) if new else []

    @classmethod
    async def _create(cls, name: str | None, options: BoxOptions) -> Box:
        names = _verbs.NewNames(name)
        return (await cls._make(names, _verbs.create(names[0], options)))[0]

    @classmethod
    async def _make(cls, names: _verbs.NewNames, call: Call[None]) -> list[Box]:
        try:
            await call.make_async()
        except CancelledError:
            if names.are_fresh:  # nobody else could find them
                with suppress(LockrunError):
                    await _remove(names)
            raise
        return [cls(name, owned=True) for name in names]

    async def _found(self) -> Box:
        await self.inspect()
        return self

    async def __aenter__(self) -> Box:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owned:
            await _remove([self.name])

    ls = staticmethod(awaited(_verbs.ls))
    gc = staticmethod(awaited(_verbs.gc))
    stats_of = staticmethod(awaited(_verbs.stats_of))
    exec = awaited(_verbs.exec)
    sh = awaited(_verbs.sh)
    code = awaited(_verbs.code)
    shell = awaited(_verbs.shell)
    spawn = awaited(_verbs.spawn)
    jobs = awaited(_verbs.jobs)
    logs = awaited(_verbs.logs)
    read_log = awaited(_verbs.read_log)
    send = awaited(_verbs.send)
    resize = awaited(_verbs.resize)
    wait = awaited(_verbs.wait)
    kill = awaited(_verbs.kill)
    read = awaited(_verbs.read)
    write = awaited(_verbs.write)
    files = awaited(_verbs.files)
    stat = awaited(_verbs.stat)
    mkdir = awaited(_verbs.mkdir)
    remove = awaited(_verbs.remove)
    move = awaited(_verbs.move)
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
    update = awaited(_verbs.update)
    stats = awaited(_verbs.stats)
    port = awaited(_verbs.port)
    close_port = awaited(_verbs.close_port)
    allow = awaited(_verbs.allow)
    diff = awaited(_verbs.diff)
    patch = awaited(_verbs.patch)
    snapshot = awaited(_verbs.snapshot)
    snapshots = awaited(_verbs.snapshots)
    rollback = awaited(_verbs.rollback)
    apply = awaited(_verbs.apply)
    commit = awaited(_verbs.commit)
