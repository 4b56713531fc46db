"""What a box reports of its files, its jobs' output and its interpreter, as Python values."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ._result import Report, Result


@dataclass(frozen=True)
class Entry:
    """A file in a box. `mode` has the permission bits, and `target` is where a symbolic link leads."""

    name: str
    type: Literal["file", "directory", "symlink", "fifo", "socket", "device"]
    size: int
    mode: int
    modified: datetime
    uid: int
    gid: int
    target: str | None = None

    @classmethod
    def parse(cls, report: Report) -> Entry:
        copied = {key: report[key] for key in ("name", "type", "size", "mode", "uid", "gid")}
        return cls(**copied, modified=_time_of(report["modified"]), target=report.get("target"))


def _time_of(text: str) -> datetime:
    """Reads RFC 3339. Python 3.10 takes neither its "Z" nor a fraction of any length."""
    microseconds = re.sub(r"\.\d+", lambda fraction: fraction[0][:7].ljust(7, "0"), text)
    return datetime.fromisoformat(microseconds.replace("Z", "+00:00"))


@dataclass(frozen=True)
class Log:
    """A part of a job's output. `output` has both streams in order, and `next_offset` is where the next part starts."""

    stdout: str
    stderr: str
    output: str
    output_truncated: bool
    next_offset: int

    @classmethod
    def parse(cls, report: Report) -> Log:
        return cls(*(report[key] for key in ("stdout", "stderr", "output", "output_truncated", "next_offset")))


@dataclass(frozen=True)
class CellError:
    """Why a cell failed: an exception, or what stands for a timeout or the interpreter's end."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class Cell:
    """What came of some Python in a box's interpreter."""

    stdout: str
    stderr: str
    output: str
    """Both streams, in order."""
    results: list[dict[str, str]]
    """Each thing shown, as a map from MIME type to data. Images are in base64."""
    error: CellError | None
    returncode: int
    reason: str
    output_truncated: bool
    variables_lost: bool
    """Whether the variables of earlier cells are gone, though nobody asked for a restart."""
    messages: list[str]
    result: Result = field(repr=False)
    """The usage, and what the sandbox refused."""

    @classmethod
    def parse(cls, report: Report, result: Result) -> Cell:
        copied = ("stdout", "stderr", "output", "results", "reason", "output_truncated", "variables_lost")
        error = report["error"] and CellError(*(report["error"][key] for key in ("name", "value", "traceback")))
        return cls(
            **{key: report[key] for key in copied},
            error=error,
            returncode=report["exit_code"],
            messages=result.messages,
            result=result,
        )
