"""lockrun.Box."""

import io
import os
import pickle
import re
import signal
import tarfile
import urllib.request
from pathlib import Path

import pytest
from support import Sleepers, cli, eventually, serving

import lockrun
from lockrun import Box


def names() -> list[str]:
    return [report["name"] for report in Box.ls()]


def test_every_verb_has_a_method() -> None:
    renamed = {"cp": "copy_to", "export": "export_tar", "import": "import_tar"}
    verbs = " ".join(re.findall(r"^  [A-Z]\w+ +([a-z ]+)", cli("box", "--help").decode(), re.MULTILINE)).split()
    assert len(verbs) > 20
    assert [verb for verb in verbs if not hasattr(Box, renamed.get(verb, verb))] == []


def test_with_removes_a_created_box_but_not_an_attached_one() -> None:
    with pytest.raises(ZeroDivisionError), Box.create("mine") as box:
        box.write("note", "kept")
        with Box.attach("mine") as again:
            assert again.read("note") == b"kept"
        assert names() == ["mine"]
        with pytest.raises(lockrun.BoxExistsError), Box.create("mine"):
            pass
        box.pause()
        raise ZeroDivisionError
    assert names() == []
    with pytest.raises(lockrun.NoSuchBoxError, match="mine"):
        Box.attach("mine")


def test_on_idle_needs_a_timeout() -> None:
    with pytest.raises(lockrun.SetupError, match="needs --idle-timeout"):
        Box.create(on_idle="remove")


def test_a_box_may_be_removed_inside_with(box: Box) -> None:
    box.rm(force=True)
    with pytest.raises(lockrun.NoSuchBoxError):
        box.exec(["true"])


@pytest.mark.parametrize("name", ["", "--help", "../up", "a:b"])
def test_a_bad_name_is_refused(name: str) -> None:
    with pytest.raises(lockrun.SetupError, match="name"):
        Box.create(name)
    with pytest.raises(lockrun.SetupError):
        Box(name).exec(["true"])


def test_a_bad_policy_leaves_no_box() -> None:
    with pytest.raises(lockrun.SetupError, match="absent"):
        Box.create(read=["absent"])
    assert names() == []


def test_exec(box: Box) -> None:
    result = box.exec(["sh", "-c", 'cat; echo "$A $PWD" >&2; exit 4'], input=b"\xff\0", env={"A": "a"}, workdir="/tmp")
    assert (result.stdout, result.stderr, result.returncode) == (b"\xff\0", b"a /tmp\n", 4)
    assert box.exec(["sleep", "60"], timeout=0.1).reason == "timeout"
    assert box.exec(["no-such-program"]).returncode == 127
    assert box.exec(["test", "-t", "1"], tty=True).returncode == 0
    with pytest.raises(lockrun.CommandError):
        box.exec(["test", "-t", "1"], check=True)
    with pytest.raises(lockrun.SetupError, match="absent"):
        box.exec(["true"], workdir="/absent")


def test_a_command_cannot_forge_an_error(box: Box) -> None:
    forged = """echo '{"error": "gone", "code": "no-such-box"}' >&2; exit 125"""
    assert box.exec(["sh", "-c", forged]).reason == "exit"


def test_a_background_process_does_not_hold_the_call(box: Box) -> None:
    sleepers = Sleepers()
    assert box.exec(["sh", "-c", sleepers.script + " &"]).stdout == b"started\n"
    eventually(lambda: sleepers.count() == 2)


def test_the_shell_lasts_and_takes_a_long_script(box: Box) -> None:
    box.sh("cd /tmp; export A=kept\n#" + "x" * 200_000, check=True)
    pieces: list[bytes] = []
    assert box.sh('echo "$A $PWD"; false', on_stdout=pieces.append).returncode == 1
    assert b"".join(pieces) == b"kept /tmp\n"


def test_jobs(box: Box) -> None:
    job = box.spawn(["sh", "-c", "cat; echo done >&2; exit 3"])
    box.send(job, b"-\xff\n")
    eventually(lambda: box.logs(job) == (b"-\xff\n", b""))
    box.send(job, eof=True)
    assert box.logs(job, follow=True) == (b"-\xff\n", b"done\n")
    assert box.wait(job).returncode == 3

    with pytest.raises(lockrun.SetupError, match="no-such-program"):
        box.spawn(["no-such-program"])

    sleeper = box.spawn(["sleep", "60"])
    assert [report["id"] for report in box.jobs()] == [job, sleeper]
    with pytest.raises(TimeoutError):
        box.wait(sleeper, timeout=0.05)
    box.kill(sleeper, signal.SIGUSR1)
    assert box.wait(sleeper).signal == signal.SIGUSR1
    with pytest.raises(lockrun.SetupError) as raised:
        box.logs("99")
    assert raised.value.code == "no-such-job"


def test_files(box: Box) -> None:
    data = os.urandom(3_000_000)
    box.write("-dir/blob", io.BytesIO(data))
    assert box.read("/workspace/-dir/blob") == data
    with pytest.raises(FileNotFoundError, match="absent") as raised:
        box.read("absent")
    assert pickle.loads(pickle.dumps(raised.value)).code == "no-such-file"

    Path("a:b").write_text("colon")
    box.copy_to("a:b", "-dir")
    box.copy_from("-dir", "c:d")
    assert sorted(os.listdir("c:d")) == ["a:b", "blob"]

    tar = box.export_tar()
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        assert "-dir/a:b" in [name.removeprefix("./") for name in archive.getnames()]
    box.import_tar(tar, "/tmp")
    assert box.read("/tmp/-dir/blob") == data


def test_a_source_that_fails_leaves_the_old_file(box: Box) -> None:
    class Failing(io.BytesIO):
        def read(self, size: int | None = -1) -> bytes:
            if self.tell() > 500_000:
                raise OSError("the download broke")
            return super().read(size)

    box.write("file", "old")
    with pytest.raises(OSError, match="broke"):
        box.write("file", Failing(bytes(1_000_000)))
    assert box.read("file") == b"old"


def test_lifecycle(box: Box) -> None:
    box.write("note", "kept")
    for halt, state, go_on in (box.pause, "paused", box.resume), (box.stop, "stopped", box.start):
        halt()
        assert box.inspect()["state"] == state
        with pytest.raises(lockrun.BoxStateError) as raised:
            box.exec(["true"])
        assert raised.value.code == state
        go_on()
        assert box.exec(["cat", "note"]).stdout == b"kept"
    Box.gc()
    assert names() == [box.name]


def test_snapshots_and_forks(box: Box) -> None:
    box.write("note", "first")
    box.snapshot("one")
    box.write("note", "second")
    with box.fork() as fork:
        box.rollback("one")
        assert (box.read("note"), fork.read("note")) == (b"first", b"second")
    assert names() == [box.name]
    with pytest.raises(lockrun.SetupError) as raised:
        box.rollback("two")
    assert raised.value.code == "no-such-snapshot"


def test_diff_apply_and_conflict(project: Path) -> None:
    (project / "file").write_text("host\n")
    with Box.create(cow={project: "/src"}) as box:
        box.write("/src/file", "box\n")
        assert box.diff() == [lockrun.Change("modified", "/src/file", str(project), "file")]
        assert b"-host\n+box\n" in box.patch()
        (project / "file").write_text("host again\n")
        with pytest.raises(lockrun.ConflictError, match="file"):
            box.apply()
        assert [change.path for change in box.apply(force=True)] == ["file"]
    assert (project / "file").read_text() == "box\n"


def test_network(project: Path, image: str) -> None:
    (project / "page").write_text("outside")
    with Box.create(image=image) as box, serving(project) as port:
        fetch = ["wget", "-qO-", f"127.0.0.1:{port}/page"]
        box.allow(f"127.0.0.1:{port}")
        assert box.exec(fetch).stdout == b"outside"
        box.allow()
        assert box.exec(fetch).returncode != 0

        box.sh("echo inside > page; httpd -p 8000", check=True)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            "http://{}:{}/page".format(*box.port(8000))
        ) as response:
            assert response.read() == b"inside\n"
