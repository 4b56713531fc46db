"""Input that comes slowly, and the order of output."""

import asyncio
import gzip
import io
import os
import socket
import subprocess
import sys
import threading
import tracemalloc
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any

import pytest

import lockrun
from lockrun import aio


@pytest.fixture
def pipe() -> Iterator[tuple[int, io.FileIO]]:
    """The descriptor to read, and the file to write, of a pipe that stays open."""
    read, write = os.pipe()
    with io.FileIO(read), io.FileIO(write, "w") as writer:
        yield read, writer


class Stalled(io.RawIOBase):
    """Gives a line, and then waits until it is released."""

    def __init__(self) -> None:
        self.pieces, self.released = [b"one\n"], threading.Event()

    def read(self, size: int = -1) -> bytes:
        if self.pieces:
            return self.pieces.pop()
        assert self.released.wait(30)
        return b""


@pytest.mark.parametrize(("mode", "buffering"), [("rb", -1), ("rb", 0), ("r", -1)])
def test_an_open_pipe_gives_its_line_and_keeps_what_comes_later(
    box: lockrun.Box, pipe: tuple[int, io.FileIO], mode: str, buffering: int
) -> None:
    read, writer = pipe
    with open(read, mode, buffering, closefd=False) as file:
        writer.write(b"skipped\none\n")
        file.readline()  # the next line is now in the file object's buffer
        assert box.exec(["head", "-1"], input=file, timeout=30).stdout == b"one\n"
        assert lockrun.run(["cat"], input=file, timeout=0.1).reason == "timeout"
        writer.write(b"later\n")
        assert file.readline() in (b"later\n", "later\n") and os.get_blocking(read)


def test_text_may_pause_inside_a_character(pipe: tuple[int, io.FileIO]) -> None:
    read, writer = pipe
    pieces = []

    def go_on(piece: bytes) -> None:
        pieces.append(piece)
        if not writer.closed:
            writer.write("€\r\n".encode()[1:])
            writer.close()

    writer.write("a€".encode()[:2])
    with open(read, encoding="utf-8", closefd=False) as file:
        assert lockrun.run(["cat"], input=file, on_stdout=go_on, timeout=30).returncode == 0
    assert b"".join(pieces) == "a€\n".encode()


def test_much_text_comes_whole_from_a_pipe() -> None:
    text = "aé€😀\n" * 100_000
    writer = [sys.executable, "-Xutf8", "-c", f"print({text[:5]!r} * 100_000, end='')"]
    with subprocess.Popen(writer, stdout=subprocess.PIPE, encoding="utf-8") as process:
        source: Any = process.stdout
        assert lockrun.run(["cat"], input=source).stdout == text.encode()


def test_a_socket_and_other_file_objects_do_not_hold_a_call_up() -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile("rb") as file:
        theirs.sendall(b"one\n")
        assert lockrun.run(["head", "-1"], input=file, timeout=30).stdout == b"one\n"
    stalled = Stalled()
    assert lockrun.run(["head", "-1"], input=stalled, timeout=30).stdout == b"one\n"
    stalled.released.set()
    data = os.urandom(300_000)
    assert lockrun.run(["cat"], input=gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(data)))).stdout == data


@pytest.mark.parametrize("verb", ["run", "exec", "write", "import_tar", "send"])
def test_the_event_loop_runs_while_input_is_awaited(pipe: tuple[int, io.FileIO], verb: str) -> None:
    async def scenario(data: Any) -> None:
        async with aio.Box.create() as box:
            job = await box.spawn(["cat"])
            calls: dict[str, Callable[[], Coroutine[Any, Any, object]]] = {
                "run": lambda: aio.run(["cat"], input=data),
                "exec": lambda: box.exec(["cat"], input=data),
                "write": lambda: box.write("file", data),
                "import_tar": lambda: box.import_tar(data),
                "send": lambda: box.send(job, data),
            }
            task = asyncio.create_task(calls[verb]())
            assert (await box.exec(["sleep", "0.05"])).returncode == 0 and not task.done()
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            assert await box.diff() == []

    stalled = Stalled()
    asyncio.run(scenario(stalled))
    stalled.released.set()
    with open(pipe[0], "rb", closefd=False) as file:
        asyncio.run(scenario(file))


@pytest.mark.parametrize("max_output", [None, "1M"])
def test_output_has_the_lines_in_the_order_written(box: lockrun.Box, max_output: str | None) -> None:
    script = "echo a; echo b >&2; echo c"
    for result in (
        lockrun.run(["sh", "-c", script], max_output=max_output),
        box.exec(["sh", "-c", script], max_output=max_output),
        box.sh(script, max_output=max_output),
    ):
        assert (result.stdout, result.stderr) == (b"a\nc\n", b"b\n")
        assert result.output.partition("lockrun: ")[0] == "a\nb\nc\n"


def test_output_keeps_the_order_of_many_lines_written_in_pieces() -> None:
    script = "for i in $(seq 200); do printf o; echo $i; printf e >&2; echo $i >&2; done"
    lines = lockrun.run(["sh", "-c", script]).output.partition("lockrun: ")[0].split()
    assert lines == [f"{stream}{i}" for i in range(1, 201) for stream in "oe"]


@pytest.mark.parametrize(
    ("max_output", "want"), [(24, "o1 e1 o2 e2 o3 e3 o4 e4 o5 e5 o6 e6 end"), (12, "o1 e1 o2 e2 o5 o6 e6 end")]
)
def test_capped_output_keeps_its_order_past_the_first_half(box: lockrun.Box, max_output: int, want: str) -> None:
    script = "for i in 1 2 3 4 5 6; do echo o$i; echo e$i >&2; done; printf end >&2"
    for result in (lockrun.run(["sh", "-c", script], max_output=max_output), box.sh(script, max_output=max_output)):
        assert result.output.partition("lockrun: ")[0].split() == want.split()


def test_output_splits_no_line_and_no_character() -> None:
    script = r"printf '\342'; sleep 0.05; echo b >&2; sleep 0.05; printf '\202\254\nc'"
    assert lockrun.run(["sh", "-c", script]).output.startswith("€\nb\nc")
    assert lockrun.run(["printf", "€" * 9], max_output=10).stdout.decode() == "€€€"


def test_output_is_kept_once() -> None:
    size = 20 << 20
    tracemalloc.start()
    try:
        assert len(lockrun.run(["head", "-c", str(2 * size), "/dev/zero"], max_output=size).stdout) == size
        assert tracemalloc.get_traced_memory()[1] < 1.3 * size
    finally:
        tracemalloc.stop()


def test_a_command_cannot_name_the_clients_own_pipes() -> None:
    paths = [f"/dev/fd/{fd}" for fd in range(3, 64)]
    result = lockrun.run(["sh", "-c", "ls /proc/$$/fd; true", *paths])
    assert result.stdout == b"0\n1\n2\n"
