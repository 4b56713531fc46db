# mypy: allow-subclassing-any, disable-error-code="import"
"""The deepagents backend, driven by deepagents with a scripted model."""

import asyncio
from pathlib import Path
from typing import Any

import pytest

pytest.importorskip("deepagents")

import deepagents
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import lockrun
from lockrun.adapters.deepagents import LockrunSandbox


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_writes_edits_searches_and_runs(box: lockrun.Box, project: Path, is_async: bool) -> None:
    (project / "private").write_text("secret")
    app, large = "/workspace/src/app.py", "# padding\n" * 30_000
    steps = [
        ("write_file", {"file_path": app, "content": f"print('héllo')\n{large}"}),
        ("edit_file", {"file_path": app, "old_string": "héllo", "new_string": "it's 42"}),
        ("read_file", {"file_path": app, "limit": 1}),
        ("ls", {"path": "/workspace/src"}),
        ("glob", {"pattern": "**/*.py", "path": "/workspace"}),
        ("grep", {"pattern": "42", "path": "/workspace"}),
        ("execute", {"command": f"cat; wc -l < src/app.py; cat {project}/private"}),
        ("execute", {"command": "sleep 60", "timeout": 1}),
    ]
    calls = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"{i}"}]) for i, (name, args) in enumerate(steps)
    ]
    model = ScriptedModel(messages=iter([*calls, AIMessage("done")]))
    agent = deepagents.create_deep_agent(model=model, backend=LockrunSandbox(box))
    prompt: Any = {"messages": [("user", "go")]}
    state = asyncio.run(agent.ainvoke(prompt)) if is_async else agent.invoke(prompt)

    _, _, read, *found, ran, timed_out = [message.text for message in state["messages"] if message.type == "tool"]
    assert box.read(app).decode() == f"print('it's 42')\n{large}" and "it's 42" in read
    assert all("app.py" in output for output in found)
    assert ran.startswith("30001\ncat: ") and "secret" not in ran
    assert "timed out after 1s" in timed_out


def test_each_file_gets_its_own_error(box: lockrun.Box) -> None:
    backend = LockrunSandbox(box)
    paths = ["/workspace/new/file", "/usr/file", "/workspace/new", "/workspace/new/file/below", "relative"]
    uploads = backend.upload_files([(path, b"\xff") for path in paths])
    assert [each.error for each in uploads] == [None, "permission_denied", "is_directory", *2 * ["invalid_path"]]
    downloads = backend.download_files(["/workspace/absent", "/workspace/new", "/workspace/new/file"])
    assert [each.error or each.content for each in downloads] == ["file_not_found", "is_directory", b"\xff"]
    box.pause()
    with pytest.raises(lockrun.BoxStateError):
        backend.download_files(["/workspace/new/file"])


def test_a_full_box_is_an_error_for_the_model() -> None:
    with lockrun.Box.create(disk="1M") as box:
        assert "--disk" in str(LockrunSandbox(box).upload_files([("/workspace/large", bytes(4 << 20))])[0].error)


def test_output_is_bounded_and_in_order(box: lockrun.Box) -> None:
    ran = LockrunSandbox(box, max_output=100).execute("echo 1; echo 2 >&2; seq 3 9999; exit 5")
    assert ran.output.startswith("1\n2\n3\n") and len(ran.output) < 400 and (ran.truncated, ran.exit_code) == (True, 5)
