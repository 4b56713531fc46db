# mypy: allow-subclassing-any, disable-error-code="import"
"""A deepagents backend: `create_deep_agent(backend=LockrunSandbox(box))`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileOperationError, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .._box import Box
from .._errors import BoxStateError, NoSuchBoxError, SetupError
from .._options import Duration, Size

__all__ = ["LockrunSandbox"]

_FILE_ERRORS: dict[str, FileOperationError] = {
    "no-such-file": "file_not_found",
    "permission-denied": "permission_denied",
    "is-a-directory": "is_directory",
    "not-a-directory": "invalid_path",
}


class LockrunSandbox(BaseSandbox):
    """Runs an agent's commands and file tools in a box, which the caller makes and removes.

    `timeout` is for a command that the model gives none. deepagents' file tools need `python3` in the box.
    """

    def __init__(self, box: Box, *, timeout: Duration | None = "30m", max_output: Size | None = "4M") -> None:
        self.box = box
        self._timeout = timeout
        self._max_output = max_output

    @property
    def id(self) -> str:
        return self.box.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # The command comes on stdin, since a file that deepagents writes may be too large for an argument.
        result = self.box.exec(
            ["sh", "-c", 'eval "$(cat)" </dev/null'],
            input=command,
            timeout=self._timeout if timeout is None else timeout,
            max_output=self._max_output,
        )
        if result.returncode == 0:  # deepagents parses the output of its own commands
            result = replace(result, messages=[])
        return ExecuteResponse(output=result.output, exit_code=result.returncode, truncated=result.output_truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path=path, error="invalid_path")
        try:
            self.box.write(path, content)
        except SetupError as error:
            return FileUploadResponse(path=path, error=_file_error(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path=path, error="invalid_path")
        try:
            return FileDownloadResponse(path=path, content=self.box.read(path))
        except SetupError as error:
            return FileDownloadResponse(path=path, error=_file_error(error))


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _file_error(error: SetupError) -> Any:
    """Returns deepagents' name for an error, or else its text. One that concerns the whole box is raised."""
    if isinstance(error, NoSuchBoxError | BoxStateError):
        raise error
    return _FILE_ERRORS.get(error.code, str(error))
