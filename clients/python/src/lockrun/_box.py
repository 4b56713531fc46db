"""The blocking API."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from . import _verbs
from ._call import Call, blocking
from ._errors import LockrunError, UnavailableError
from ._options import BoxOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

run = blocking(_verbs.run)


def available() -> bool:
    """Tells whether lockrun is installed, and can run a sandbox on this host."""
    try:
        return _verbs.available().make()
    except UnavailableError:
        return False


def fresh_name() -> str:
    return "box-" + secrets.token_hex(6)


class Box(_verbs.Named):
    """A sandbox that persists between commands. `with` removes one that it created or forked."""

    @classmethod
    def create(cls, name: str | None = None, **options: Unpack[BoxOptions]) -> Box:
        """Makes and starts a box. The options are the long flags of `lockrun box create`."""
        return cls._make(name, lambda name: _verbs.create(name, options))

    @classmethod
    def attach(cls, name: str) -> Box:
        """Returns a box that exists, in whatever state it is."""
        box = cls(name)
        box.inspect()
        return box

    def fork(self, name: str | None = None) -> Box:
        """Makes a new box with this one's policy and a copy of its files."""
        return self._make(name, lambda name: _verbs.fork(self, name))

    @classmethod
    def _make(cls, name: str | None, describe: Callable[[str], Call[None]]) -> Box:
        box = cls(fresh_name() if name is None else name, owned=True)
        try:
            describe(box.name).make()
        except KeyboardInterrupt:
            if name is None:  # nobody else could find it
                with suppress(LockrunError):
                    box.rm(force=True)
            raise
        return box

    def __enter__(self) -> Box:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owned:
            self.rm(force=True)

    ls = staticmethod(blocking(_verbs.ls))
    gc = staticmethod(blocking(_verbs.gc))
    exec = blocking(_verbs.exec)
    sh = blocking(_verbs.sh)
    shell = blocking(_verbs.shell)
    spawn = blocking(_verbs.spawn)
    jobs = blocking(_verbs.jobs)
    logs = blocking(_verbs.logs)
    send = blocking(_verbs.send)
    wait = blocking(_verbs.wait)
    kill = blocking(_verbs.kill)
    read = blocking(_verbs.read)
    write = blocking(_verbs.write)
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
    port = blocking(_verbs.port)
    allow = blocking(_verbs.allow)
    diff = blocking(_verbs.diff)
    patch = blocking(_verbs.patch)
    snapshot = blocking(_verbs.snapshot)
    rollback = blocking(_verbs.rollback)
    apply = blocking(_verbs.apply)
    commit = blocking(_verbs.commit)
