"""What lockrun reports, as Python values."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Report = dict[str, Any]
"""A JSON object, as lockrun printed it."""

Turn = tuple[int, int]
"""A run of output on one stream: 0 for stdout or 1 for stderr, and its size."""


@dataclass(frozen=True)
class Change:
    """A path that a sandbox changed. `dir` is the `cow` directory on the host that it belongs to, if any."""

    kind: Literal["added", "modified", "deleted"]
    path: str
    dir: str
    type: str
    runs_on_host: bool = False
    """Whether the host's git, editor, shell or agent would run that file by itself."""

    @classmethod
    def parse(cls, report: Report) -> Change:
        exact = report.get("path_bytes")
        path = os.fsdecode(base64.b64decode(exact)) if exact else report["path"]
        return cls(report["kind"], path, report.get("dir", ""), report["type"], report.get("runs_on_host", False))


@dataclass(frozen=True)
class Denial:
    """An access that the sandbox refused. `option` would allow it, and is quoted for a shell. It may be empty."""

    kind: Literal["read", "write", "execute", "network", "syscall"]
    target: str
    option: str
    reason: str = ""
    warning: str = ""
    included_in: str = ""

    @classmethod
    def parse(cls, report: Report) -> Denial:
        notes = {name: report.get(name, "") for name in ("reason", "warning", "included_in")}
        return cls(report["kind"], report["target"], report["option"], **notes)


@dataclass(frozen=True)
class Result:
    """How a command ended. `messages` has lockrun's own lines, so `stderr` is the command's alone."""

    returncode: int
    reason: Literal["exit", "signal", "timeout", "cpu-time", "oom", "setup"]
    stdout: bytes
    stderr: bytes
    messages: list[str]
    signal: int | None
    error: str | None
    wall_ms: float
    cpu_ms: float
    peak_memory_bytes: int
    output_truncated: bool
    limits_reached: list[str]
    changes: list[Change]
    applied: bool
    refused: list[str]
    degraded: list[str]
    enforced: Report
    report: Report = field(repr=False)
    _turns: Sequence[Turn] = field(default=(), repr=False, compare=False)
    denied: list[Denial] = field(default_factory=list)
    """What `why=True` found, the likeliest cause of a failure first."""
    kept: str | None = None
    """The id under which `lockrun changes` has the changes, if they were stored and not applied."""

    @classmethod
    def parse(
        cls, report: Report, stdout: bytes, stderr: bytes, messages: list[str], turns: Sequence[Turn] = ()
    ) -> Result:
        return cls(
            returncode=report["exit_code"],
            reason=report["reason"],
            stdout=stdout,
            stderr=stderr,
            messages=messages,
            signal=report["signal"],
            error=report["error"],
            wall_ms=report["wall_ms"],
            cpu_ms=report["cpu_ms"],
            peak_memory_bytes=report["peak_memory_bytes"],
            output_truncated=report["output_truncated"],
            limits_reached=report["limits_reached"],
            changes=[Change.parse(change) for change in report["changes"]],
            applied=report["applied"],
            refused=[refusal["destination"] for refusal in report["refused"]],
            degraded=report["degraded"],
            enforced=report["enforced"],
            report=report,
            _turns=turns,
            kept=report.get("kept"),
            denied=[Denial.parse(denial) for denial in report.get("denied", [])],
        )

    @property
    def output(self) -> str:
        """stdout and stderr in the order of their lines, then lockrun's messages, as one text to show to a model."""
        parts: list[str] = []
        for part in (*self._runs(), *(f"lockrun: {message}\n" for message in self.messages)):
            if parts and not parts[-1].endswith("\n"):
                parts.append("\n")
            parts.append(part)
        return "".join(parts)

    def _runs(self) -> Iterator[str]:
        streams, taken = (self.stdout, self.stderr), [0, 0]
        for index, size in (*self._turns, (0, len(self.stdout)), (1, len(self.stderr))):
            if run := streams[index][taken[index] : taken[index] + size]:
                yield run.decode(errors="replace")
                taken[index] += size
