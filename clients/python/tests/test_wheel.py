"""The package as a user installs it."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, cli

import lockrun


def test_the_wheel_works_outside_the_checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source = shutil.copytree(REPOSITORY / "clients/python", tmp_path / "source")
    monkeypatch.delenv("PYTHONPATH")
    pip = [sys.executable, "-m", "pip", "--quiet", "--isolated", "--no-cache-dir"]
    subprocess.run([*pip, "wheel", "--no-index", "--no-build-isolation", source], check=True)
    shutil.rmtree(source)

    (wheel,) = Path().glob("*.whl")
    assert wheel.name == f"lockrun-{cli('--version').split()[2].decode()}-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as archive:
        assert {"py.typed", "LICENSE"} <= {Path(name).name for name in archive.namelist()}

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    subprocess.run([pip[0], *pip[1:3], "--python", "venv", *pip[3:], "install", "--no-index", wheel], check=True)
    program = "import lockrun; print(lockrun.__file__, lockrun.run(['echo', 'hello']).stdout)"
    path, output = subprocess.check_output(["venv/bin/python", "-I", "-c", program], text=True).split()
    assert "/venv/" in path and path != lockrun.__file__ and output == r"b'hello\n'"


def test_the_readmes_programs_run() -> None:
    programs = re.findall(r"```python\n(.*?)```", (REPOSITORY / "clients/python/README.md").read_text(), re.DOTALL)
    assert programs
    for program in programs:
        subprocess.run([sys.executable, "-c", program], check=True)
