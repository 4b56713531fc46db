"""A sandbox client for OpenManus.

Usage: agent_workspace.py IMAGE COMMAND...

To plug it in, set app.sandbox.client.SANDBOX_CLIENT = SandboxClient() before the agent and its tools are imported.
"""

import asyncio
import os
import posixpath
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import lockrun
from lockrun import aio


@dataclass
class SandboxSettings:
    image: str = "python:3.12-slim"
    work_dir: str = "/workspace"
    memory_limit: str = "512m"
    cpu_limit: float | None = None  # needs a cgroup, which `lockrun check` reports on
    timeout: float = 300
    network_enabled: bool = False


class SandboxClient:
    """Needs no manager: lockrun enforces the cap and removes idle boxes, across processes and after a crash."""

    def __init__(self, max_sandboxes: int = 100, idle_timeout: float = 3600) -> None:
        self.max_sandboxes = max_sandboxes
        self.idle_timeout = idle_timeout
        self.sandbox: aio.Box | None = None  # OpenManus calls create whenever this is None

    def __deepcopy__(self, memo: object) -> "SandboxClient":
        return self  # pydantic copies each tool's client, and the agent would not clean up a copy's sandbox

    async def create(
        self, config: SandboxSettings | None = None, volume_bindings: Mapping[str, str] | None = None
    ) -> None:
        """Raises lockrun.TooManyBoxesError at the cap."""
        await self.cleanup()
        config = config or SandboxSettings()
        self.sandbox = await aio.Box.create(
            image=config.image,
            workdir=config.work_dir,
            write=volume_bindings,
            memory=config.memory_limit,
            cpus=config.cpu_limit,
            timeout=config.timeout,
            net="host" if config.network_enabled else "none",
            max_output="1M",
            idle_timeout=self.idle_timeout,
            on_idle="remove",
            max_boxes=self.max_sandboxes,
        )

    @contextmanager
    def _box(self) -> Iterator[aio.Box]:
        if self.sandbox is None:
            raise RuntimeError("Sandbox not initialized")
        try:
            yield self.sandbox
        except lockrun.NoSuchFileError as error:
            raise FileNotFoundError(f"File not found: {error}") from error
        except lockrun.NoSuchBoxError:  # it was idle for too long
            self.sandbox = None
            raise

    async def run_command(self, command: str, timeout: float | None = None) -> str:
        """Runs in one persistent shell, so `cd` and `export` carry over."""
        with self._box() as box:
            result = await box.sh(command, timeout=timeout)
        if result.reason == "timeout":
            raise TimeoutError(result.output)
        return result.output.strip()

    async def read_file(self, path: str) -> str:
        with self._box() as box:
            return (await box.read(path)).decode()

    async def write_file(self, path: str, content: str) -> None:
        with self._box() as box:
            await box.write(path, content)

    async def copy_to(self, local_path: str, container_path: str) -> None:
        """A directory's content goes into container_path, even if that exists."""
        with self._box() as box:
            await box.mkdir(posixpath.dirname(container_path) or ".")
            await box.copy_to(f"{local_path}/." if os.path.isdir(local_path) else local_path, container_path)

    async def copy_from(self, container_path: str, local_path: str) -> None:
        os.makedirs(os.path.dirname(local_path) or ".", exist_ok=True)
        with self._box() as box:
            await box.copy_from(container_path, local_path)

    async def cleanup(self) -> None:
        if self.sandbox is not None:
            await self.sandbox.rm(force=True)
            self.sandbox = None


async def main(image: str, *commands: str) -> None:
    client = SandboxClient()
    await client.create(SandboxSettings(image=image))
    try:
        for command in commands:
            print(await client.run_command(command))
    finally:
        await client.cleanup()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
