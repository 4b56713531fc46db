"""What several tests share."""

import functools
import http.server
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]


def cli(*args: str, input: bytes = b"") -> bytes:
    return subprocess.run([os.environ["LOCKRUN_BIN"], *args], input=input, stdout=subprocess.PIPE, check=True).stdout


def run_example(name: str, *args: str | Path, input: str = "") -> "subprocess.CompletedProcess[str]":
    argv = [sys.executable, REPOSITORY / "examples" / name, *args]
    return subprocess.run(list(map(str, argv)), input=input, capture_output=True, text=True, timeout=120)


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


class Sleepers:
    """A script whose two processes, one in a session of its own, can be found from the host."""

    def __init__(self) -> None:
        self._seconds = f"120.{secrets.randbelow(10**9)}"
        self.script = f"setsid sleep {self._seconds} & echo started; sleep {self._seconds}"

    def count(self) -> int:
        found = 0
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found += (path / "cmdline").read_bytes() == f"sleep\0{self._seconds}\0".encode()
        return found


@contextmanager
def serving(directory: Path) -> Iterator[int]:
    """Serves a directory on the loopback, and gives the port."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(directory))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
            thread.join()
