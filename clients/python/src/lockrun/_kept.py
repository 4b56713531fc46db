"""The verbs of `lockrun changes` as Calls. `changes` and `aio.changes` take their functions from here."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TypeVar

from ._call import Call, nothing_of, report_of, stdout_of
from ._errors import ConflictError, SetupError
from ._exchange import Ended
from ._options import command_line
from ._result import Change, Report
from ._verbs import Paths, selection

T = TypeVar("T")


def _changes(verb: str, parse: Callable[[Ended], T], id: str, **options: object) -> Call[T]:
    if not isinstance(id, str):  # a result's `kept` is None if nothing was kept
        raise TypeError(f"want the id of kept changes, not {id!r}")
    return Call(command_line(f"changes {verb}", id, **options), parse=parse)


def ls() -> Call[list[Report]]:
    """Reports on every set of kept changes."""
    return Call(command_line("changes ls --json"), parse=report_of)


def show(id: str) -> Call[Report]:
    """Reports on a set, with its `changes` and the `conflicts` that would stop an apply now."""
    return _changes("show --json", report_of, id)


def patch(id: str) -> Call[bytes]:
    """Returns a set as a unified diff from the host's files."""
    return _changes("show", stdout_of, id, patch=True)


def apply(id: str, *, only: Paths = None, except_: Paths = None, force: bool = False) -> Call[list[Change]]:
    """Writes a set, or a part of it, to the host, and returns what it wrote. The rest stays kept."""

    def parse(ended: Ended) -> list[Change]:
        try:
            return [Change.parse(change) for change in report_of(ended)["changes"]]
        except SetupError as error:
            if ended.stdout and json.loads(ended.stdout)["conflicts"]:
                raise ConflictError(str(error), "conflict") from None
            raise

    return _changes("apply --json", parse, id, force=force, **selection(only, except_))


def discard(id: str) -> Call[None]:
    """Deletes a set."""
    return _changes("discard", nothing_of, id)
