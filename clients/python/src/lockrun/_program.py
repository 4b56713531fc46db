"""Finding and starting the lockrun program."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from ._errors import UnavailableError

_BUNDLED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", "lockrun")


def require_linux() -> None:
    if sys.platform != "linux":
        raise UnavailableError(f"lockrun needs Linux, and this is {sys.platform}; use WSL2 or a virtual machine")


def find_program() -> str:
    """Returns the lockrun that this package runs: the one that LOCKRUN_BIN names, its own copy, or the one on PATH."""
    require_linux()
    if named := os.environ.get("LOCKRUN_BIN"):
        if found := shutil.which(named):
            return found
        raise UnavailableError(f"LOCKRUN_BIN is {named!r}, which is not an executable file")
    if found := shutil.which(_BUNDLED) or shutil.which("lockrun"):
        return found
    raise UnavailableError("the lockrun program is not on PATH; install it, or set LOCKRUN_BIN to its path")


def start_program(args: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    program = find_program()
    try:
        return subprocess.Popen([program, *args], **options)
    except OSError as error:
        if error.filename == program:
            raise UnavailableError(f"cannot run {program}: {error.strerror}") from None
        raise
