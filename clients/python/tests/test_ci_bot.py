"""examples/ci_bot.py."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ci_bot
import pytest
from support import run_example

import lockrun

CommandFailed = vars(ci_bot)["SandcastleCommandFailed"]


@pytest.fixture
def checkout(project: Path) -> Path:
    for name in ".git/config", "docs/old/page", "package.spec", "stale.patch":
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("1.0\n")
    return project


@contextmanager
def sandcastle(image: str, checkout: Path, **options: Any) -> Iterator[ci_bot.Sandcastle]:
    sandbox = ci_bot.Sandcastle(image, mapped_dir=ci_bot.MappedDir(checkout, Path("/sandcastle")), **options)
    sandbox.run()
    yield sandbox
    sandbox.delete_pod()


def files(top: Path) -> dict[str, str]:
    return {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}


def test_changes_and_deletions_come_back_even_after_a_failure(image: str, checkout: Path) -> None:
    with sandcastle(image, checkout, env_vars={"VERSION": "2.0"}) as sandbox:
        assert sandbox.exec(["sh", "-c", "echo $VERSION | tee package.spec built; rm stale.patch"]) == "2.0\n"
        assert files(checkout).keys() == {".git/config", "docs/old/page", "package.spec", "built"}

        script = "rm -r old ../built; echo $STAGE > log; echo broken >&2; exit 3"
        with pytest.raises(CommandFailed) as raised:
            sandbox.exec(["sh", "-c", script], env={"STAGE": "docs"}, cwd="docs")
        assert (raised.value.rc, raised.value.output) == (3, "broken\n")
    assert files(checkout) == {".git/config": "1.0\n", "docs/log": "docs\n", "package.spec": "2.0\n"}
    assert not (checkout / "docs/old").exists() and lockrun.Box.ls() == []


def test_the_bot_may_edit_the_checkout_between_commands(image: str, checkout: Path) -> None:
    with sandcastle(image, checkout) as sandbox:
        sandbox.exec(["sh", "-c", "echo 2.0 > package.spec; echo released > /tmp/cache"])
        (checkout / "package.spec").write_text("3.0\n")
        sandbox.exec(["sh", "-c", "cat /tmp/cache >> package.spec"])
    assert (checkout / "package.spec").read_text() == "3.0\nreleased\n"


def test_commands_cannot_change_what_git_will_run(image: str, checkout: Path) -> None:
    before = files(checkout)
    with sandcastle(image, checkout) as sandbox:
        assert sandbox.exec(["cat", ".git/config"]) == "1.0\n"
        for script in "echo x >> .git/config", "mv .git moved && mkdir .git":
            with pytest.raises(CommandFailed):
                sandbox.exec(["sh", "-c", script])
    assert files(checkout) == before


def test_a_sandbox_that_has_run_out_of_time(image: str, checkout: Path) -> None:
    with sandcastle(image, checkout, lifetime=2) as sandbox:
        with pytest.raises(CommandFailed) as raised:
            sandbox.exec(["sh", "-c", "pwd; sleep 60"], cwd="new")
        assert raised.value.rc == 137 and raised.value.output.startswith("/sandcastle/sandcastle-exec-dir/new\n")
        with pytest.raises(vars(ci_bot)["SandcastleTimeoutReached"]):
            sandbox.exec(["true"])


def test_as_a_script(image: str, checkout: Path) -> None:
    ran = run_example("ci_bot.py", image, ".", "echo $CI", "rm stale.patch; exit 4", "touch never")
    assert (ran.stdout, ran.returncode) == ("true\n", 4), ran
    assert files(checkout).keys() == {".git/config", "docs/old/page", "package.spec"}
