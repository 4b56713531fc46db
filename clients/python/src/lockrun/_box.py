"""The blocking API."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from . import _verbs
from ._call import Call, blocking
from ._errors import LockrunError, UnavailableError
from ._options import BoxOptions, Duration

if TYPE_CHECKING:
    from typing_extensions import Unpack

run = blocking(_verbs.run)
explain = blocking(_verbs.explain)
check = blocking(_verbs.check)


def available() -> bool:
    """Tells whether lockrun is installed, and can run a sandbox on this host."""
    try:
        return _verbs.available().make()
    except UnavailableError:
        return False


class Box(_verbs.Named):
    """A sandbox that persists between commands. `with` removes one that it created or forked."""

    @classmethod
    def create(cls, name: str | None = None, **options: Unpack[BoxOptions]) -> Box:
        """Makes and starts a box. The options are the long flags of `lockrun box create`."""
        names = _verbs.NewNames(name)
        return cls._make(names, _verbs.create(names[0], options))[0]

    @classmethod
    def attach(cls, name: str) -> Box:
        """Returns a box that exists, in whatever state it is."""
        box = cls(name)
        box.inspect()
        return box

    def fork(self, name: str | None = None, *, from_: str | None = None, ttl: Duration | None = None) -> Box:
        """Makes a new box with this one's policy, and its files as they are or as in the snapshot `from_`."""
        return self.forks(1 if name is None else [name], from_=from_, ttl=ttl)[0]

    def forks(self, names: Sequence[str] | int, *, from_: str | None = None, ttl: Duration | None = None) -> list[Box]:
        """Makes several forks in one call: one for each name, or that many with fresh names."""
        new = _verbs.NewNames(names)
        return self._make(new, _verbs.fork(self, new, from_, ttl)) if new else []

    @classmethod
    def _make(cls, names: _verbs.NewNames, call: Call[None]) -> list[Box]:
        try:
            call.make()
        except KeyboardInterrupt:
            if names.are_fresh:  # nobody else could find them
                with suppress(LockrunError):
                    _verbs.remove_boxes(names).make()
            raise
        return [cls(name, owned=True) for name in names]

    def __enter__(self) -> Box:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owned:
            self.rm(force=True)

    ls = staticmethod(blocking(_verbs.ls))
    gc = staticmethod(blocking(_verbs.gc))
    stats_of = staticmethod(blocking(_verbs.stats_of))
    exec = blocking(_verbs.exec)
    sh = blocking(_verbs.sh)
    code = blocking(_verbs.code)
    shell = blocking(_verbs.shell)
    spawn = blocking(_verbs.spawn)
    jobs = blocking(_verbs.jobs)
    logs = blocking(_verbs.logs)
    read_log = blocking(_verbs.read_log)
    send = blocking(_verbs.send)
    resize = blocking(_verbs.resize)
    wait = blocking(_verbs.wait)
    kill = blocking(_verbs.kill)
    read = blocking(_verbs.read)
    write = blocking(_verbs.write)
    files = blocking(_verbs.files)
    stat = blocking(_verbs.stat)
    mkdir = blocking(_verbs.mkdir)
    remove = blocking(_verbs.remove)
    move = blocking(_verbs.move)
    copy_to = blocking(_verbs.copy_to)
    copy_from = blocking(_verbs.copy_from)
    export_tar = blocking(_verbs.export_tar)
    import_tar = blocking(_verbs.import_tar)
    pause = blocking(_verbs.pause)
    resume = blocking(_verbs.resume)
    stop = blocking(_verbs.stop)
    start = blocking(_verbs.start)
    rm = blocking(_verbs.rm)
    inspect = blocking(_verbs.inspect)
    update = blocking(_verbs.update)
    stats = blocking(_verbs.stats)
    port = blocking(_verbs.port)
    close_port = blocking(_verbs.close_port)
    allow = blocking(_verbs.allow)
    diff = blocking(_verbs.diff)
    patch = blocking(_verbs.patch)
    snapshot = blocking(_verbs.snapshot)
    snapshots = blocking(_verbs.snapshots)
    rollback = blocking(_verbs.rollback)
    apply = blocking(_verbs.apply)
    commit = blocking(_verbs.commit)
