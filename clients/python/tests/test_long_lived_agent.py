"""examples/long_lived_agent.py."""

import asyncio
import http.client
import io
import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from long_lived_agent import Client
from support import run_example

import lockrun


def get(address: tuple[str, int], path: str) -> bytes:
    with closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read()


def test_a_session_from_creation_to_a_fresh_box(image: str, project: Path) -> None:
    async def scenario() -> None:
        client = Client()
        session = await client.create(image=image, snapshot="workspace.tar")

        # Each waits for all the others, so they end only if they run at once.
        meet = "touch /tmp/$0.in; until test $(ls /tmp/*.in | wc -l) = 4; do sleep 0.02; done; echo $0"
        results = await asyncio.gather(*(session.exec("sh", "-c", meet, name, timeout=30) for name in "abcd"))
        assert [result.stdout for result in results] == [b"a\n", b"b\n", b"c\n", b"d\n"]

        await session.write(Path("page"), io.BytesIO(b"hello"))
        await session.exec("httpd -p 8000")
        address = await session.resolve_exposed_port(8000)
        assert get(address, "/page") == b"hello"

        await session.shutdown()
        assert not await session.running()
        (project / "state.json").write_text(json.dumps(client.serialize_session_state(session.state)))
        ran = run_example("long_lived_agent.py", image, "state.json", "printf ' again' >> page")
        assert ran.returncode == 0, ran
        session = await client.resume(session.state)
        assert get(address, "/page") == b"hello again"  # from the same server

        fresh = await client.create(image=image, snapshot="fresh.tar")
        with await session.persist_workspace() as tar:
            await fresh.hydrate_workspace(tar)
        await client.delete(session)
        assert not await session.running()
        with await fresh.read(Path("page")) as page:
            assert page.read() == b"hello again"

    asyncio.run(scenario())


@pytest.mark.skipif(os.geteuid() != 0, reason="a second user needs root, or a range in /etc/subuid")
def test_acting_as_a_user(image: str) -> None:
    async def scenario() -> None:
        session = await Client().create(image=image, snapshot="workspace.tar")
        await session.write(Path("page"), io.BytesIO(b"hello"), user="agent")
        assert (await session.exec("id -un; stat -c %U page", user="agent")).stdout == b"agent\nagent\n"
        with pytest.raises(lockrun.SetupError, match="permission denied"):
            await session.write(Path("/etc/motd"), io.BytesIO(b"hello"), user="agent")

    asyncio.run(scenario())


def test_new_processes_resume_a_paused_a_stopped_and_a_lost_box(image: str) -> None:
    def step(word: str) -> tuple[list[str], lockrun.Box]:
        ran = run_example("long_lived_agent.py", image, "state.json", f"echo {word} >> log; cat log")
        assert ran.returncode == 0, ran
        return ran.stdout.split(), lockrun.Box.attach(json.loads(Path("state.json").read_text())["box"])

    _, first = step("created")
    step("resumed")[1].stop()
    step("started")[1].rm()
    log, last = step("hydrated")
    assert log == ["created", "resumed", "started", "hydrated"] and last.name != first.name
