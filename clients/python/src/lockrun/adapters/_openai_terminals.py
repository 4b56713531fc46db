# mypy: disable-error-code="import"
"""The commands that the OpenAI Agents SDK starts and then polls. Each is a job of the box."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session import pty_types

from .. import aio
from .._errors import BoxStateError, NoSuchBoxError, SetupError
from .._options import CommandOptions
from .._result import Result


def notes_of(result: Result) -> str:
    """Returns lockrun's own lines, which tell a model why a command was refused or killed."""
    return "".join(f"lockrun: {message}\n" for message in result.messages)


@dataclass
class _Job:
    id: str
    has_terminal: bool
    offset: int = 0


class Terminals:
    def __init__(self, box: aio.Box) -> None:
        self._box = box
        self._jobs: dict[int, _Job] = {}

    async def start(self, command: Sequence[str], tty: bool, options: CommandOptions) -> int:
        """Returns the number by which the model knows the command."""
        # With a shell in between, a program that is missing gets a job, and a status of 127.
        script = 'exec "$@"' if tty else 'exec "$@" </dev/null'
        job = await self._box.spawn(["sh", "-c", script, "sh", *command], tty=tty, **options)
        number: int = pty_types.allocate_pty_process_id(set(self._jobs))
        self._jobs[number] = _Job(job, tty)
        return number

    async def type(self, number: int, text: str) -> None:
        job = self._find(number)
        if not job.has_terminal:
            raise RuntimeError("stdin is not available for this process")  # the SDK's tool looks for these words
        with suppress(SetupError):  # it has ended, which the next poll reports
            await self._box.send(job.id, text)

    async def poll(self, number: int, wait_ms: int, max_tokens: int | None) -> pty_types.PtyExecUpdate:
        """Returns the new output, once the command has ended or the time is up."""
        job = self._find(number)
        try:
            result = await self._box.wait(job.id, timeout=wait_ms / 1000)
        except TimeoutError:
            result = None
        log = await self._box.read_log(job.id, since=job.offset)
        job.offset = log.next_offset
        text = ("lockrun: earlier output was dropped\n" if log.output_truncated else "") + log.output
        if result is not None:
            text += notes_of(result)
            self._jobs.pop(number, None)
        text, token_count = pty_types.truncate_text_by_tokens(text, max_tokens)
        return pty_types.PtyExecUpdate(
            process_id=number if result is None else None,
            output=text.encode(),
            exit_code=None if result is None else result.returncode,
            original_token_count=token_count,
        )

    async def kill_all(self) -> None:
        while self._jobs:
            _, job = self._jobs.popitem()
            with suppress(NoSuchBoxError, BoxStateError):
                await self._box.kill(job.id)

    def _find(self, number: int) -> _Job:
        if number not in self._jobs:
            raise PtySessionNotFoundError(session_id=number)
        return self._jobs[number]
