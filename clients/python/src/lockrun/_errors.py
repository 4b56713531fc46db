"""The errors of this package."""

from __future__ import annotations

from errno import EACCES, EEXIST, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY

from ._result import Result


def printable(text: str) -> str:
    """Escapes a sandbox's text, since a traceback goes to a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class LockrunError(Exception):
    """The base of them all."""


class UnavailableError(LockrunError):
    """This is not Linux, or there is no lockrun program to run."""


class SetupError(LockrunError):
    """lockrun refused or failed. `code` is its name for the cause; `result` is there if a command was asked for."""

    def __init__(self, message: str, code: str = "failed", result: Result | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.result = result


class NoSuchBoxError(SetupError):
    """The box never was, was removed, or has expired."""


class BoxExistsError(SetupError):
    """Another box has that name."""


class TooManyBoxesError(SetupError):
    """The cap on boxes is reached."""


class BoxStateError(SetupError):
    """The box is `stopped`, `paused` or `busy`, as `code` says."""


class NoSuchJobError(SetupError):
    """The box has no job with that id."""


class NoSuchSnapshotError(SetupError):
    """The box has no snapshot with that tag."""


class NoSuchFileError(SetupError, FileNotFoundError):
    """The path does not exist."""

    errno = ENOENT


class IsDirectoryError(SetupError, IsADirectoryError):
    """The path is a directory, and a file was wanted."""

    errno = EISDIR


class NotDirectoryError(SetupError, NotADirectoryError):
    """The path, or a part of it, is not a directory."""

    errno = ENOTDIR


class PermissionDeniedError(SetupError, PermissionError):
    """The box's user or its policy does not allow that."""

    errno = EACCES


class PathExistsError(SetupError, FileExistsError):
    """Something else has that path."""

    errno = EEXIST


class DirectoryNotEmptyError(SetupError, OSError):
    """The directory to remove or replace has entries."""

    errno = ENOTEMPTY


class ConflictError(SetupError):
    """The host changed a path that the sandbox also changed, so nothing was applied."""


class CommandError(LockrunError):
    """A command that was run with `check=True` did not exit with 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.returncode = result.returncode
        self.stdout = result.stdout
        self.stderr = result.stderr

    def __str__(self) -> str:
        lines = map(printable, self.result.output[-2000:].splitlines())
        return "\n".join([f"the command ended with status {self.returncode} ({self.result.reason})", *lines])


ERROR_OF_CODE: dict[str, type[SetupError]] = {
    "no-such-box": NoSuchBoxError,
    "box-exists": BoxExistsError,
    "too-many-boxes": TooManyBoxesError,
    "stopped": BoxStateError,
    "paused": BoxStateError,
    "busy": BoxStateError,
    "no-such-job": NoSuchJobError,
    "no-such-snapshot": NoSuchSnapshotError,
    "no-such-file": NoSuchFileError,
    "is-a-directory": IsDirectoryError,
    "not-a-directory": NotDirectoryError,
    "permission-denied": PermissionDeniedError,
    "file-exists": PathExistsError,
    "directory-not-empty": DirectoryNotEmptyError,
    "conflict": ConflictError,
}
