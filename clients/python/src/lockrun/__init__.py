"""Run untrusted code in lockrun's sandboxes: `run` for one command, `Box` for several, `aio` for asyncio."""

from . import aio, changes, homes, images, presets
from ._box import Box, available, check, explain, run
from ._errors import (
    BoxExistsError,
    BoxStateError,
    CommandError,
    ConflictError,
    DirectoryNotEmptyError,
    IsDirectoryError,
    LockrunError,
    NoSuchBoxError,
    NoSuchFileError,
    NoSuchJobError,
    NoSuchSnapshotError,
    NotDirectoryError,
    PathExistsError,
    PermissionDeniedError,
    SetupError,
    TooManyBoxesError,
    UnavailableError,
)
from ._options import BoxOptions, CommandOptions, RunOptions, UpdateOptions
from ._program import find_program
from ._reports import Cell, CellError, Entry, Log
from ._result import Change, Denial, Result

__all__ = [
    "Box",
    "BoxExistsError",
    "BoxOptions",
    "BoxStateError",
    "Cell",
    "CellError",
    "Change",
    "CommandError",
    "CommandOptions",
    "ConflictError",
    "Denial",
    "DirectoryNotEmptyError",
    "Entry",
    "IsDirectoryError",
    "LockrunError",
    "Log",
    "NoSuchBoxError",
    "NoSuchFileError",
    "NoSuchJobError",
    "NoSuchSnapshotError",
    "NotDirectoryError",
    "PathExistsError",
    "PermissionDeniedError",
    "Result",
    "RunOptions",
    "SetupError",
    "TooManyBoxesError",
    "UnavailableError",
    "UpdateOptions",
    "aio",
    "available",
    "changes",
    "check",
    "explain",
    "find_program",
    "homes",
    "images",
    "presets",
    "run",
]
