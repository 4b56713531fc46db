"""examples/agent_workspace.py."""

import asyncio
from pathlib import Path

import pytest
from agent_workspace import SandboxClient, SandboxSettings
from support import eventually, run_example, serving

import lockrun


def test_a_session(image: str, project: Path) -> None:
    volume = project / "volume"
    volume.mkdir()
    (project / "input.txt").write_text("from the host\n")

    async def scenario() -> None:
        client = SandboxClient()
        await client.create(SandboxSettings(image=image), {str(volume): "/data"})
        assert await client.run_command("pwd; cat /etc/motd") == "/workspace\nwelcome"

        await client.write_file("src/app.sh", 'echo "héllo $WHO"')
        await client.run_command("cd src; export WHO=agent")
        with pytest.raises(TimeoutError):
            await client.run_command("sleep 60", timeout=0.1)
        await client.run_command("sh app.sh > /data/out")
        assert await client.read_file("/data/out") == (volume / "out").read_text() == "héllo agent\n"

        await client.copy_to("input.txt", "new/dir/input.txt")
        await client.copy_to("volume", "new")
        assert await client.run_command("ls /workspace/new") == "dir\nout"
        await client.copy_from("new", "results/copy")
        assert (project / "results/copy/dir/input.txt").read_text() == "from the host\n"
        for missing in client.read_file("absent"), client.copy_from("absent", "x"), client.copy_to("absent", "x"):
            with pytest.raises(FileNotFoundError, match="not found"):
                await missing

        await client.cleanup()
        assert lockrun.Box.ls() == [] and (volume / "out").exists()

    asyncio.run(scenario())


@pytest.mark.parametrize("enabled", [False, True])
def test_network(image: str, project: Path, enabled: bool) -> None:
    (project / "page").write_text("reached")

    async def scenario(port: int) -> str:
        client = SandboxClient()
        await client.create(SandboxSettings(image=image, network_enabled=enabled))
        return await client.run_command(f"wget -qO- 127.0.0.1:{port}/page")

    with serving(project) as port:
        assert ("reached" in asyncio.run(scenario(port))) == enabled


def test_the_cap_holds_in_a_race(image: str) -> None:
    async def scenario() -> list[object]:
        creations = [SandboxClient(max_sandboxes=2).create(SandboxSettings(image=image)) for _ in range(5)]
        return list(await asyncio.gather(*creations, return_exceptions=True))

    outcomes = asyncio.run(scenario())
    assert outcomes.count(None) == len(lockrun.Box.ls()) == 2
    assert sum(isinstance(outcome, lockrun.TooManyBoxesError) for outcome in outcomes) == 3


def test_an_idle_sandbox_goes_and_frees_its_place(image: str) -> None:
    client = SandboxClient(max_sandboxes=1, idle_timeout=2)
    asyncio.run(client.create(SandboxSettings(image=image)))
    eventually(lambda: lockrun.Box.ls() == [])
    with pytest.raises(lockrun.NoSuchBoxError):
        asyncio.run(client.run_command("true"))
    assert client.sandbox is None
    asyncio.run(client.create(SandboxSettings(image=image)))


def test_as_a_script(image: str) -> None:
    assert run_example("agent_workspace.py", image, "cd /etc; pwd", "cat motd").stdout == "/etc\nwelcome\n"
