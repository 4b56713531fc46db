"""Shows what a sandboxed program can and cannot do. `make demo` runs it under lockrun."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


def attempt(what: str, action: Callable[[], object]) -> None:
    try:
        action()
    except OSError as error:
        print(f"  refused  {what}: {error.strerror}")
    else:
        print(f"  allowed  {what}")


print(f"{sys.executable}, as process {os.getpid()}:")
attempt("read the project", Path("README.md").read_bytes)
attempt("write a temporary file", lambda: tempfile.TemporaryFile().close())
attempt("write to the project", lambda: tempfile.TemporaryFile(dir=".").close())
attempt("read /etc/shadow", Path("/etc/shadow").read_bytes)
attempt("open a raw socket", lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close())
print("  variables:", " ".join(sorted(os.environ)))
