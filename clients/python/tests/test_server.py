"""The `lockrun serve` children: what a call inherits, and that nothing is left behind."""

import asyncio
import io
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from support import Sleepers, cli, eventually

import lockrun
from lockrun import Box, _exchange, _program, aio


def children(pid: int) -> list[int]:
    found: list[int] = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def the_server(client: int | None = None) -> int:
    (pid,) = (pid for pid in children(client or os.getpid()) if b"serve" in Path(f"/proc/{pid}/cmdline").read_bytes())
    return pid


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextmanager
def client(program: str, *args: str) -> Iterator["subprocess.Popen[str]"]:
    """Starts a program that has `box` and `args`, in a process group of its own, and kills it afterwards."""
    prelude = "import lockrun, os, pathlib, signal, sys, time\nname, *args = sys.argv[1:]\nbox = lockrun.Box(name)\n"
    argv = [sys.executable, "-u", "-Werror", "-c", prelude + textwrap.dedent(program), *args]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def line_of(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.readline().strip()


def test_many_calls_share_one_server_which_keeps_nothing_of_them(box: Box) -> None:
    def calls() -> None:
        box.write("file", "text")
        assert box.read("file") == b"text"
        assert box.exec(["head", "-c1"], input=bytes(200_000)).stdout == b"\0"
        # What is left running holds stdin, and never reads it.
        box.exec(["sh", "-c", "exec 3<&0; sleep 5 <&3 &"], input=bytes(200_000), check=True)
        box.sh("echo out; echo err >&2", check=True)
        assert box.code("1").error is None
        job = box.spawn(["cat"])
        box.send(job, "line", eof=True)
        assert box.wait(job).returncode == 0 and box.read_log(job).output == "line"
        assert box.move("file", "moved").name == box.files()[0].name
        box.remove("moved")
        with pytest.raises(FileNotFoundError):
            box.stat("moved")

    calls()
    server = the_server()
    threads, before = len(os.listdir(f"/proc/{server}/task")), descriptors(server)
    for _ in range(12):
        calls()
    assert the_server() == server and children(server) == []
    eventually(lambda: descriptors(server) <= before)
    assert len(os.listdir(f"/proc/{server}/task")) < threads + 10
    eventually(lambda: os.readlink(f"/proc/{server}/cwd") == "/")


def test_each_call_has_the_present_environment_directory_and_umask(
    box: Box, image: str, project: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    server = the_server()
    for value, umask in ("one", 0o077), ("caf\udce9", 0o022):
        monkeypatch.setenv("PASSED", value)
        (project / value).mkdir()
        monkeypatch.chdir(project / value)
        script = ["sh", "-c", 'printf %s "$PASSED"']
        assert box.exec(script, env=["PASSED"]).stdout == os.fsencode(value)
        earlier = os.umask(umask)
        try:
            lockrun.images.export_tar(image, "image.tar")
        finally:
            os.umask(earlier)
        assert (project / value / "image.tar").stat().st_mode & 0o044 == 0o044 & ~umask
    monkeypatch.delenv("PASSED")
    assert box.exec(script, env=["PASSED"]).stdout == b""
    assert the_server() == server


def test_a_deleted_directory_is_not_replaced_by_another(box: Box, project: Path) -> None:
    box.write("file", "text")
    project.rmdir()
    assert box.read("file") == b"text"
    with pytest.raises(lockrun.SetupError):
        box.copy_to("etc/passwd", "copy")
    assert lockrun.run(["ls", "-A"]).stdout == cli("--", "ls", "-A")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_a_client_that_gives_up_root_does_not_keep_roots_server(box: Box) -> None:
    program = """
        box.inspect()
        if args:  # the server must not rely on the client to end it
            before = lockrun._server._inheritance()
            lockrun._server._inheritance = lambda: before
        os.setuid(65534)
        try:
            box.inspect()
        except lockrun.LockrunError as error:
            print("by the server" if "changed its user" in str(error) else "as that user")
    """
    with client(program, box.name) as process:
        assert line_of(process) == "as that user"
    with client(program, box.name, "keep") as process:
        assert line_of(process) == "by the server"


def test_threads_and_tasks_overlap_and_leave_one_server(box: Box) -> None:
    def meet(round: str, count: int) -> list[str]:
        return ["sh", "-c", f"touch {round}$$; until test $(ls {round}* | wc -l) = {count}; do sleep 0.01; done"]

    async def tasks() -> list[lockrun.Result]:
        return list(await asyncio.gather(*(aio.Box(box.name).exec(meet("task", 6), timeout=30) for _ in range(6))))

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: box.exec(meet("thread", 6), timeout=30), range(6)))
    assert [result.returncode for result in results + asyncio.run(tasks())] == [0] * 12
    assert children(os.getpid()) == [the_server()]


def test_an_idle_server_exits_and_a_dead_one_is_replaced(box: Box, monkeypatch: pytest.MonkeyPatch) -> None:
    killed = the_server()
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: not is_alive(killed) and len(os.listdir(f"/proc/{killed}/task")) == 1)
    monkeypatch.setattr(_exchange, "LINGER", 0.2)
    box.inspect()
    (idle,) = children(os.getpid())
    assert idle != killed
    eventually(lambda: not is_alive(idle) and len(os.listdir(f"/proc/{idle}/task")) == 1)
    monkeypatch.setattr(_exchange, "LINGER", 60)
    box.inspect()


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_killed_server_fails_its_call_and_takes_the_command_along(box: Box, verb: str) -> None:
    sleepers = Sleepers()

    def kill_server(piece: bytes) -> None:
        eventually(lambda: sleepers.count() == 2)
        os.kill(the_server(), signal.SIGKILL)

    call: Any = lockrun.run if verb == "run" else box.exec
    with pytest.raises(lockrun.SetupError, match="killed by signal 9"):
        call(["sh", "-c", sleepers.script], on_stdout=kill_server)
    eventually(lambda: sleepers.count() == 0)
    assert box.exec(["true"]).returncode == 0


@pytest.mark.parametrize("call", ["lockrun.run", "box.exec"])
def test_a_killed_client_leaves_nothing_even_if_its_fork_lives_on(box: Box, call: str) -> None:
    sleepers = Sleepers()
    program = f"""
        box.inspect()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        {call}(["sh", "-c", args[0]])
    """
    with client(program, box.name, sleepers.script) as process:
        eventually(lambda: sleepers.count() == 2)
        (server,) = (pid for pid in children(process.pid) if Path(f"/proc/{pid}/comm").read_text() == "lockrun\n")
        process.kill()
        eventually(lambda: sleepers.count() == 0 and not is_alive(server))


def test_a_client_killed_while_writing_leaves_the_old_file(box: Box) -> None:
    box.write("file", "old")
    program = """
        class Half:
            pieces = 20
            def read(self, size):
                self.pieces -= 1
                if self.pieces == 0:
                    print("half")
                    time.sleep(60)
                return bytes(size)
        box.write("file", Half())
    """
    with client(program, box.name) as process:
        assert line_of(process) == "half"
        server = the_server(process.pid)
    eventually(lambda: not is_alive(server))
    assert box.read("file") == b"old"


def test_a_fork_has_servers_of_its_own_and_spares_its_parents(box: Box) -> None:
    program = """
        def servers():
            return pathlib.Path("/proc/thread-self/children").read_text().split()

        def echoes(word):
            return all(box.exec(["cat"], input=word).stdout == word for _ in range(10))

        box.inspect()
        before = servers()
        if (fork := os.fork()) == 0:
            sys.exit(0 if echoes(b"fork") and len(servers()) == 1 else 1)
        print(echoes(b"parent"), os.waitpid(fork, 0)[1], echoes(b"again"), servers() == before)
    """
    with client(program, box.name) as process:
        assert process.communicate(timeout=60) == ("True 0 True True\n", "")


def test_ctrl_c_reaches_a_command_and_spares_an_idle_server(box: Box) -> None:
    program = """
        signal.signal(signal.SIGINT, lambda *_: None)
        def press(piece):
            if piece == b"ready\\n":
                time.sleep(0.05)
                os.killpg(0, signal.SIGINT)
        for call in box.exec, box.exec, lockrun.run:
            print(call(["sh", "-c", "echo ready; exec sleep 30"], on_stdout=press).signal)
            print(pathlib.Path("/proc/thread-self/children").read_text())
            press(b"ready\\n")
    """
    with client(program, box.name) as process:
        words = process.communicate(timeout=60)[0].split()
    assert words == ["2", words[1]] * 3


def test_a_slow_reader_holds_the_command_up(box: Box) -> None:
    def check_once(piece: bytes) -> None:
        box.exec(["sleep", "0.2"])
        assert box.files() == []
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.exec(["sh", "-c", "head -c 8000000 /dev/zero; touch finished"], on_stdout=check_once)


def test_input_that_never_ends_does_not_hold_a_call(box: Box) -> None:
    with io.FileIO("/dev/zero") as endless:
        assert box.exec(["head", "-c1"], input=endless).stdout == b"\0"
        assert lockrun.run(["sleep", "60"], input=endless, timeout=0.05).reason == "timeout"
    assert box.exec(["cat"], input="next").stdout == b"next"


def test_a_keeper_started_for_a_read_is_reaped(box: Box) -> None:
    box.write("file", "text")
    box.stop()
    assert box.read("file") == b"text"
    eventually(lambda: box.jobs() == [] and children(the_server()) == [])


def test_reads_in_a_row_see_each_change_to_the_box(project: Path) -> None:
    (project / "work").mkdir()
    (project / "work/file").write_text("old")
    with Box.create(write={project: "/shared"}, workdir="/shared/work") as box:
        for text in "abcde":
            box.read("file")
            (project / "work").rename(project / text)
            (project / "work").mkdir()
            (project / "work/file").write_text(text)
            assert box.read("file") == text.encode()
        cli("box", "pause", box.name)
        with pytest.raises(lockrun.BoxStateError):
            box.read("file")


def test_reads_in_a_row_leave_no_process_and_miss_no_new_secret(box: Box, project: Path) -> None:
    box.write("file", "text")
    zygote_and_janitor = children(box.inspect()["pid"])
    box.read("file")
    eventually(lambda: not any(map(children, zygote_and_janitor)))

    (project / "file").write_text("text")
    with Box.create(write={project: "/shared"}, hide=project / "*.key", workdir="/shared") as hiding:
        for name in "abcde":
            hiding.read("file")
            (project / f"{name}.key").write_text("secret")
            with pytest.raises(PermissionError):
                hiding.read(f"{name}.key")


def test_the_program_is_the_named_one_then_the_bundled_one_then_paths(
    project: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    named = os.environ["LOCKRUN_BIN"]
    for name in "bundled", "lockrun":
        (project / name).symlink_to(named)
    monkeypatch.setenv("PATH", str(project))
    monkeypatch.setattr(_program, "_BUNDLED", str(project / "bundled"))
    assert lockrun.find_program() == named
    monkeypatch.delenv("LOCKRUN_BIN")
    assert lockrun.find_program() == str(project / "bundled")
    (project / "bundled").unlink()
    assert lockrun.find_program() == str(project / "lockrun")


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo 'lockrun: no such command' >&2; exit 125", "older than this client: lockrun: no such command"),
        (r"""printf 'h\0\0\0\16{"protocol":2}'; exec cat >/dev/null""", "protocol 2"),
    ],
)
def test_another_version_is_named(script: str, named: str, project: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (project / "other").write_text(f"#!/bin/sh\n{script}\n")
    (project / "other").chmod(0o755)
    monkeypatch.setenv("LOCKRUN_BIN", str(project / "other"))
    with pytest.raises(lockrun.UnavailableError, match=named):
        Box.ls()
