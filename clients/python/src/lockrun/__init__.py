"""Run untrusted code in lockrun's sandboxes: `run` for one command, `Box` for several, `aio` for asyncio."""

from . import aio, changes
from ._box import Box, available, run
from ._errors import (
    BoxExistsError,
    BoxStateError,
    CommandError,
    ConflictError,
    LockrunError,
    NoSuchBoxError,
    NoSuchFileError,
    SetupError,
    TooManyBoxesError,
    UnavailableError,
)
from ._options import BoxOptions, CommandOptions, RunOptions
from ._result import Change, Denial, Result

__all__ = [
    "Box",
    "BoxExistsError",
    "BoxOptions",
    "BoxStateError",
    "Change",
    "CommandError",
    "CommandOptions",
    "ConflictError",
    "Denial",
    "LockrunError",
    "NoSuchBoxError",
    "NoSuchFileError",
    "Result",
    "RunOptions",
    "SetupError",
    "TooManyBoxesError",
    "UnavailableError",
    "aio",
    "available",
    "changes",
    "run",
]
