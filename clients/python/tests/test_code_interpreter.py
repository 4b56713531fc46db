"""examples/code_interpreter.py, against a package index on the loopback."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from code_interpreter import CodeInterpreter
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
    assert "No module named 'greeter'" in CodeInterpreter(index_url).run("import greeter")
    assert list(project.iterdir()) == [] and lockrun.Box.ls() == []


def test_a_library_that_the_index_lacks(index_url: str) -> None:
    output = CodeInterpreter(index_url).run("print('ran')", ["absent"])
    assert output.startswith("The libraries could not be installed") and "absent" in output


def test_paths(index_url: str, tmp_path: Path) -> None:
    for name in "data", "out", "secret":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    program = f"""for name in "data", "out", "secret":
    for mode in "ra":
        try:
            open(f"{tmp_path}/{{name}}/file", mode)
            print(name, mode)
        except OSError:
            pass"""
    interpreter = CodeInterpreter(index_url, read=[f"{tmp_path}/data"], write=[f"{tmp_path}/out"])
    assert interpreter.run(program).splitlines() == ["data r", "out r", "out a"]


def test_memory_process_and_time_limits(index_url: str) -> None:
    hog = "import time; data = b'x' * (128 << 20); time.sleep(0.3)"
    crowd = "import subprocess; [subprocess.Popen(['sleep', '9']) for _ in range(20)]"
    assert CodeInterpreter(index_url).run(f"{hog}\n{crowd}\nprint('fine')") == "fine\n"
    assert "(oom, " in CodeInterpreter(index_url, memory="64M").run(hog)
    assert "BlockingIOError" in CodeInterpreter(index_url, pids=10).run(crowd)
    assert "(timeout, " in CodeInterpreter(index_url, timeout=0.2).run("import time; time.sleep(60)")
