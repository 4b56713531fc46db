"""examples/code_interpreter.py, against a package index on the loopback."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from code_interpreter import python_tool
from support import run_example, serving

import lockrun


def publish(index: Path, name: str, source: str, requires: str = "") -> None:
    (index / name).mkdir()
    info = f"{name}-1.0.dist-info"
    with zipfile.ZipFile(index / name / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(scope="module")
def index_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    index = tmp_path_factory.mktemp("index")
    publish(index, "greeter", "from shouter import shout\ndef greet(): return shout('hi')", "Requires-Dist: shouter\n")
    publish(index, "shouter", "shout = str.upper")
    with serving(index) as port:
        yield f"http://127.0.0.1:{port}/"


def test_libraries_are_installed_inside_and_then_the_network_is_cut(index_url: str, project: Path) -> None:
    program = f"""import greeter, urllib.request
print(greeter.greet(), greeter.__file__)
try:
    urllib.request.urlopen({index_url!r})
except OSError:
    print("no network")"""
    ran = run_example("code_interpreter.py", index_url, "greeter==1.0", input=program)
    assert ran.stdout.startswith("HI /workspace/.libraries/greeter.py\nno network\n"), ran
    assert list(project.iterdir()) == [] and lockrun.Box.ls() == []


def test_a_library_that_the_index_lacks(index_url: str) -> None:
    with pytest.raises(lockrun.CommandError, match="absent"), python_tool(index_url, ["absent"]):
        pass


def test_the_model_sees_values_errors_and_limits(index_url: str) -> None:
    with python_tool(index_url, timeout=2) as run_python:
        assert run_python("x = 6; print('set'); x * 7") == "set\n42"
        assert "No module named 'greeter'" in run_python("import greeter")
        assert "variables are gone" in run_python("import time; x = b'x' * (600 << 20); time.sleep(9)")
