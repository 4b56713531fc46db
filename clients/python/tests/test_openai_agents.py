# mypy: allow-subclassing-any, disable-error-code="import"
"""The provider for the OpenAI Agents SDK, and examples/long_lived_agent.py, driven by the SDK with a scripted model."""

import asyncio
import io
import json
import os
import re
import tarfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

pytest.importorskip("agents.sandbox")

from agents import Model, ModelResponse, RunConfig, Runner, Usage, set_tracing_disabled
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.sandbox.types import User
from long_lived_agent import ask
from openai.types import responses
from support import Sleepers

import lockrun
from lockrun.adapters.openai_agents import LockrunSandboxClient, LockrunSandboxClientOptions

set_tracing_disabled(True)

Step = tuple[str, Any] | Callable[[str], tuple[str, Any]]


class ScriptedModel(Model):
    """Calls one tool for each step, which may depend on the last tool's output, and then repeats that output."""

    def __init__(self, *steps: Step) -> None:
        self.steps = list(steps)
        self.outputs: list[str] = []

    async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> Any:
        self.outputs = [str(item["output"]) for item in input if "output" in item]
        call: dict[str, Any] = {"call_id": f"call-{len(self.outputs)}"}
        item: Any
        if self.steps:
            step = self.steps.pop(0)
            call["name"], arguments = step(self.outputs[-1]) if callable(step) else step
            if isinstance(arguments, str):
                item = responses.ResponseCustomToolCall(type="custom_tool_call", input=arguments, **call)
            else:
                item = responses.ResponseFunctionToolCall(type="function_call", arguments=json.dumps(arguments), **call)
        else:
            text = responses.ResponseOutputText(type="output_text", text=self.outputs[-1], annotations=[])
            item = responses.ResponseOutputMessage(
                id="answer", type="message", role="assistant", status="completed", content=[text]
            )
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError


def command(text: str, **options: object) -> tuple[str, Any]:
    return "exec_command", {"cmd": text, **options}


def type_in(text: str, wait_ms: int) -> Step:
    def step(last_output: str) -> tuple[str, Any]:
        session = int(re.findall(r"session ID (\d+)", last_output)[0])
        return "write_stdin", {"session_id": session, "chars": text, "yield_time_ms": wait_ms}

    return step


def test_an_agent_edits_runs_and_types(image: str, project: Path) -> None:
    (project / "private").write_text("secret")
    sleepers = Sleepers()
    patch = "*** Begin Patch\n*** Update File: src/greet.sh\n@@\n-echo hello\n+echo hello $WHO\n*** End Patch\n"
    model = ScriptedModel(
        ("apply_patch", patch),
        command(f"cat; sh src/greet.sh; cat {project}/private; exit 3"),
        command("test -t 0 && echo asking; read name; echo hi $name", tty=True, yield_time_ms=1000),
        type_in("agent\n", 20_000),
        command(sleepers.script, yield_time_ms=250),
        type_in("ignored", 250),
        command("true", shell="/bin/absent"),
    )
    manifest = Manifest(
        root="/work",
        entries={"src/greet.sh": File(content=b"echo hello\n")},
        environment=Environment(value={"WHO": "you"}),
    )
    config = RunConfig(sandbox=SandboxRunConfig(client=LockrunSandboxClient(image=image), snapshot=None))
    asyncio.run(Runner.run(SandboxAgent(name="a", model=model, default_manifest=manifest), "go", run_config=config))

    _, ran, asked, answered, _, refused, missing = model.outputs
    assert "exited with code 3" in ran and "hello you\ncat: can't open" in ran and "secret" not in ran
    assert "asking" in asked + answered and not ("asking" in asked and "asking" in answered)
    assert "hi agent" in answered and "exited with code 0" in answered
    assert "tty=true" in refused and "exited with code 127" in missing
    assert lockrun.Box.ls() == [] and sleepers.count() == 0


def test_exec_files_and_ports(image: str) -> None:
    async def scenario() -> None:
        client = LockrunSandboxClient(image=image)
        session = await client.create(options=LockrunSandboxClientOptions(exposed_ports=(8000,)))
        async with session:
            ran = await session.exec("echo out; echo err >&2; exit 4")
            assert (ran.stdout, ran.stderr, ran.exit_code) == (b"out\n", b"err\n", 4)
            with pytest.raises(errors.ExecTimeoutError):
                await session.exec("sleep 60", timeout=0.1)

            await session.write(Path("site/page"), io.BytesIO(b"\xffhello"))
            with await session.read(Path("site/page")) as page:
                assert page.read() == b"\xffhello"
            assert "/workspace/site/page" in [entry.path for entry in await session.ls("site")]
            with pytest.raises(errors.WorkspaceReadNotFoundError):
                await session.read(Path("absent"))
            with pytest.raises(errors.WorkspaceArchiveReadError):
                await session.read(Path("site"))
            assert (await session.exec("ln -s /etc outside; cat outside/motd")).stdout == b"welcome\n"
            with pytest.raises(errors.InvalidManifestPathError):
                await session.read(Path("outside/motd"))

            await session.exec("httpd -p 8000 -h site")
            url = (await session.resolve_exposed_port(8000)).url_for("http") + "page"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
                assert response.read() == b"\xffhello"
            with pytest.raises(errors.ExposedPortUnavailableError):
                await session.resolve_exposed_port(8001)
        assert not await session.running()
        with pytest.raises(errors.ExecTransportError):
            await session.exec("true")
        await client.delete(session)
        assert lockrun.Box.ls() == []

    asyncio.run(scenario())


@pytest.mark.skipif(os.geteuid() != 0, reason="a second user needs root, or a range in /etc/subuid")
def test_acting_as_a_user(image: str) -> None:
    async def scenario() -> None:
        client = LockrunSandboxClient(image=image)
        async with await client.create() as session:
            await session.exec("mkdir -m 777 shared; mkdir -m 755 roots; echo secret > private; chmod 600 private")
            await session.write(Path("shared/page"), io.BytesIO(b"hello"), user=User(name="agent"))
            assert (await session.exec("id -un; stat -c %U shared/page", user="agent")).stdout == b"agent\nagent\n"
            with pytest.raises(errors.WorkspaceArchiveWriteError):
                await session.write(Path("roots/page"), io.BytesIO(b"hello"), user="agent")
            with pytest.raises(errors.WorkspaceArchiveReadError):
                await session.read(Path("private"), user="agent")

    asyncio.run(scenario())


@pytest.mark.skipif(os.geteuid() != 0, reason="a second user needs root, or a range in /etc/subuid")
def test_a_user_of_the_manifest_still_owns_its_files_in_a_new_box(image: str, tmp_path: Path) -> None:
    useradd = tmp_path / "useradd"  # the SDK runs it, and busybox has none
    useradd.write_text('#!/bin/sh\nfor name; do :; done; echo "$name:x:1001:1001::/tmp:/bin/sh" >> /etc/passwd\n')
    useradd.chmod(0o755)

    async def scenario() -> None:
        client = LockrunSandboxClient(image=image, read={useradd: "/bin/useradd"})
        manifest = Manifest(users=[User(name="dev")])
        async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path)) as session:
            await session.exec("mkdir -m 777 shared")
            agent = SandboxAgent(name="a", model=ScriptedModel(command("touch shared/file")), run_as="dev")
            await Runner.run(agent, "go", run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
        await client.delete(session)
        async with await client.resume(session.state) as session:
            assert (await session.exec("stat -c %U shared/file")).stdout == b"dev\n"

    asyncio.run(scenario())


def test_a_removed_box_is_filled_from_the_snapshot(image: str, tmp_path: Path) -> None:
    async def scenario() -> None:
        client = LockrunSandboxClient(image=image)
        entries = {"log": File(content=b"created\n"), "key[1]": File(content=b"token", ephemeral=True)}
        session = await client.create(
            manifest=Manifest(entries=entries), snapshot=LocalSnapshotSpec(base_path=tmp_path)
        )
        async with session:
            await session.exec("echo edited >> log; mkdir deep; touch 'deep/key[1]' key1 /tmp/outside")
            with await session.persist_workspace() as data, tarfile.open(fileobj=data) as tar:
                assert {os.path.normpath(name) for name in tar.getnames()} - {"."} == {
                    "log",
                    "key1",
                    "deep",
                    "deep/key[1]",
                }
        saved = json.dumps(client.serialize_session_state(session.state))

        for was_removed in False, True:
            async with await client.resume(client.deserialize_session_state(json.loads(saved))) as session:
                assert (await session.exec("cat log 'key[1]'")).stdout == b"created\nedited\ntoken"
                assert (await session.exec("test -e /tmp/outside")).ok() != was_removed
            await client.delete(session)

    asyncio.run(scenario())


def test_the_example_keeps_files_and_processes_between_runs(image: str, project: Path) -> None:
    def step(text: str) -> str:
        return asyncio.run(ask(image, project / "state.json", "go", ScriptedModel(command(text))))

    step("echo first > log; setsid sleep 600 > /dev/null 2>&1 & echo $! > pid")
    assert [box["state"] for box in lockrun.Box.ls()] == ["paused"]
    assert step("cat log /proc/$(cat pid)/comm").endswith("first\nsleep\n")
