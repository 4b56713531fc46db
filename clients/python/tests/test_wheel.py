"""The client as a user installs it from its source. test/install covers the wheel that has the programs inside."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPOSITORY, cli

import lockrun


def test_the_client_installs_from_a_git_url(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "clients/python", source / "clients/python", symlinks=True)
    shutil.copy(REPOSITORY / "LICENSE", source)
    git = ["git", "-C", str(source), "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "client"]:
        subprocess.run([*git, *step], check=True)
    monkeypatch.delenv("PYTHONPATH")
    # The system's setuptools stands in for the one that pip would download.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", "venv"], check=True)
    pip = ["venv/bin/python", "-m", "pip", "--quiet", "--isolated", "--no-cache-dir"]
    url = f"git+{source.as_uri()}#subdirectory=clients/python"
    subprocess.run([*pip, "install", "--no-index", "--no-build-isolation", url], check=True)
    shutil.rmtree(source)

    (site,) = Path().glob("venv/lib/*/site-packages")
    version = cli("--version").split()[2].decode()
    assert (site / f"lockrun-{version}.dist-info/LICENSE").read_text() == (REPOSITORY / "LICENSE").read_text()
    assert (site / "lockrun/py.typed").exists()
    program = "import lockrun; print(lockrun.__file__, lockrun.run(['echo', 'hello']).stdout)"
    path, output = subprocess.check_output(["venv/bin/python", "-I", "-c", program], text=True).split()
    assert "/venv/" in path and path != lockrun.__file__ and output == r"b'hello\n'"


def test_the_readmes_programs_run() -> None:
    programs = re.findall(r"```python\n(.*?)```", (REPOSITORY / "clients/python/README.md").read_text(), re.DOTALL)
    assert programs
    for program in programs:
        subprocess.run([sys.executable, "-c", program], check=True)
