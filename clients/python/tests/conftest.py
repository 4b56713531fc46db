"""Every test drives the real lockrun, which LOCKRUN_BIN names, with a LOCKRUN_HOME of the run's own."""

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from support import REPOSITORY, cli

import lockrun


@pytest.fixture(scope="session", autouse=True)
def environment() -> Iterator[None]:
    home = tempfile.mkdtemp(prefix="lockrun-py-")
    os.chmod(home, 0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCKRUN_BIN", os.path.abspath(os.environ.get("LOCKRUN_BIN", REPOSITORY / "bin/lockrun")))
        patch.setenv("LOCKRUN_HOME", home)
        patch.setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        patch.setenv("PYTHONPATH", str(REPOSITORY / "clients/python/src"))
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        yield
        cli("image", "prune", "--all")
    shutil.rmtree(home)


@pytest.fixture(autouse=True)
def project(environment: None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """The working directory. Boxes that the test leaves are removed."""
    path = tmp_path / "project"
    path.mkdir()
    monkeypatch.chdir(path)
    yield path
    monkeypatch.undo()
    for report in lockrun.Box.ls():
        lockrun.Box(report["name"]).rm(force=True)


@pytest.fixture
def box() -> Iterator[lockrun.Box]:
    with lockrun.Box.create() as box:
        yield box


@pytest.fixture(scope="session")
def image(environment: None) -> str:
    """A busybox image, with the user `agent`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:

        def add(name: str, content: bytes = b"", mode: int = 0o755, kind: bytes = tarfile.REGTYPE) -> None:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.type = len(content), mode, kind
            entry.linkname = "busybox" if kind == tarfile.SYMTYPE else ""
            tar.addfile(entry, io.BytesIO(content))

        for name, mode in {"bin": 0o755, "etc": 0o755, "root": 0o700, "tmp": 0o1777}.items():
            add(name, mode=mode, kind=tarfile.DIRTYPE)
        add("bin/busybox", Path("/bin/busybox").read_bytes())
        for applet in set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split()) - {"busybox"}:
            add(f"bin/{applet}", kind=tarfile.SYMTYPE)
        add("etc/passwd", b"root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/tmp:/bin/sh\n", 0o644)
        add("etc/group", b"root:x:0:\nagent:x:1000:\n", 0o644)
        add("etc/motd", b"welcome\n", 0o644)
    cli("image", "import", "-", "busybox:test", input=archive.getvalue())
    return "busybox:test"
