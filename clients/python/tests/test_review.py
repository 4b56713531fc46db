"""Kept changes, applying a part, and the interactive shell."""

import asyncio
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli

import lockrun
from lockrun import Box, aio, changes

EDITS = ["sh", "-c", "echo new | tee a b c .envrc"]


def test_every_verb_of_changes_is_mirrored() -> None:
    verbs = re.findall(r"^  ([a-z]+) ", cli("changes", "--help").decode(), re.MULTILINE)
    assert len(verbs) > 3
    assert [verb for verb in verbs if not hasattr(changes, verb) or not hasattr(aio.changes, verb)] == []


def test_kept_changes_are_applied_in_parts(project: Path) -> None:
    result = lockrun.run(EDITS, cow=".", apply="keep")
    assert result.kept and not result.applied and os.listdir() == []
    assert [change.path for change in result.changes if change.runs_on_host] == [".envrc"]
    assert b"+++ b/a" in changes.patch(result.kept)
    with pytest.raises(ValueError, match="only"):
        changes.apply(result.kept, only=[])
    with pytest.raises(lockrun.SetupError, match="matches no change"):
        changes.apply(result.kept, only="absent")
    (project / "b").write_text("host")
    assert [change.path for change in changes.apply(result.kept, except_=["b", Path(".envrc")])] == ["a", "c"]
    assert changes.show(result.kept)["conflicts"] == [str(project / "b")]
    with pytest.raises(lockrun.ConflictError):
        changes.apply(result.kept)
    asyncio.run(aio.changes.apply(result.kept, only="b", force=True))
    assert {report["id"]: report["count"] for report in changes.ls()}[result.kept] == 1
    changes.discard(result.kept)
    assert sorted(os.listdir()) == ["a", "b", "c"] and (project / "b").read_text() == "new\n"


def test_a_box_applies_a_part() -> None:
    with Box.create(cow=".", workdir=".") as box:
        box.exec(EDITS, check=True)
        assert [change.path for change in box.apply(only=["a", "b"], except_="b")] == ["a"]
        assert [change.path for change in box.apply()] == [".envrc", "b", "c"]


def test_shell_uses_the_programs_terminal(box: Box) -> None:
    keyboard, terminal = pty.openpty()
    program = f"import lockrun; exit(lockrun.Box({box.name!r}).shell(env={{'STATUS': '7'}}).returncode)"
    os.write(keyboard, b"test -t 0 && exit $STATUS\n")
    ended = subprocess.run([sys.executable, "-c", program], stdin=terminal, stdout=terminal, timeout=60, check=False)
    screen = os.read(keyboard, 4096)
    os.close(keyboard)
    os.close(terminal)
    assert ended.returncode == 7 and f"(lockrun:{box.name})".encode() in screen
