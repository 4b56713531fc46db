"""Images, presets, homes, and the verbs of a box that the shared cases do not reach."""

import asyncio
import io
import socket
import tarfile
from datetime import datetime, timezone
from pathlib import Path

import pytest
from support import eventually

import lockrun
from lockrun import Box, aio, homes, images, presets


def test_images(image: str, project: Path) -> None:
    images.export_tar(image, "file.tar")
    names = {images.import_tar(project / "file.tar", "from-file")["name"]}
    names.add(images.import_tar(images.export_tar(image), "piped")["name"])
    assert names < {report["name"] for report in asyncio.run(aio.images.ls())}
    assert lockrun.run(["cat", "/etc/motd"], image="piped", pull="never").stdout == b"welcome\n"
    images.rm("from-file", "piped")
    images.rm("piped", force=True)
    images.prune()
    assert not names & {report["name"] for report in images.ls()}
    with socket.socket() as unused, pytest.raises(lockrun.SetupError, match=r"pull .*absent"):
        unused.bind(("127.0.0.1", 0))
        images.pull(f"127.0.0.1:{unused.getsockname()[1]}/absent")


def test_presets_and_homes(project: Path) -> None:
    assert "project" in [report["name"] for report in presets.ls()]
    assert "home" in presets.show("project")["text"]
    lockrun.run(["sh", "-c", "touch ~/note"], home="project", check=True)
    (home,) = (report for report in homes.ls() if report["project"] == str(project))
    assert home["id"] not in homes.prune()["removed"]
    assert homes.rm(project) == {"removed": [home["id"]]}


def test_explain_and_check() -> None:
    assert "123" in lockrun.explain(["true"], pids=123)
    assert lockrun.check()["isolation"] in ("namespaces", "landlock")


def test_forks_of_a_snapshot(box: Box) -> None:
    box.write("note", "first")
    box.snapshot("one")
    box.write("note", "second")
    assert box.snapshots() == ["one"]
    forks = box.forks(2, from_="one", ttl=600)
    forks += [Box(fork.name) for fork in asyncio.run(aio.Box(box.name).forks(["a", "b"]))]
    assert [fork.read("note") for fork in forks] == [b"first", b"first", b"second", b"second"]
    assert [bool(fork.inspect()["expires"]) for fork in forks] == [True, True, False, False]


def test_entries_and_tars(box: Box) -> None:
    box.sh("touch -d @1700000000.5 file; ln -s file link; touch left.log", check=True)
    assert box.stat("link").target == "file"
    assert box.stat("link", dereference=True).modified == datetime.fromtimestamp(1700000000.5, timezone.utc)
    with tarfile.open(fileobj=io.BytesIO(box.export_tar(exclude=["*.log"], keep_owners=True))) as tar:
        assert {Path(name).name for name in tar.getnames()} - {""} == {"file", "link"}


def test_managing_a_running_box(box: Box) -> None:
    box.update(pids=77)
    assert box.stats()["pids_limit"] == Box.stats_of()[0]["pids_limit"] == 77
    job = box.spawn(["sh", "-c", "read _; stty size"], tty=True)
    box.resize(job, 100, 30)
    box.send(job, "\n")
    assert "30 100" in box.read_log(job, follow=True).output
    address = box.port(8000)
    box.close_port(8000)
    with socket.socket() as probe:
        eventually(lambda: probe.connect_ex(address) != 0)
