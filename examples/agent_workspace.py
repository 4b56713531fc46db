"""An agent's workspace, with the methods of OpenManus's sandbox client.

Usage: agent_workspace.py IMAGE COMMAND...
"""

import asyncio
import os
import posixpath
import sys
from collections.abc import Mapping
from dataclasses import dataclass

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
    """Needs no manager: lockrun holds the cap and removes idle boxes, across processes and after a crash."""

    def __init__(self, max_sandboxes: int = 100, idle_timeout: float = 3600) -> None:
        self.max_sandboxes = max_sandboxes
        self.idle_timeout = idle_timeout
        self._box: aio.Box | None = None

    @property
    def box(self) -> aio.Box:
        if self._box is None:
            raise RuntimeError("there is no sandbox; call create first")
        return self._box

    async def create(
        self, config: SandboxSettings | None = None, volume_bindings: Mapping[str, str] | None = None
    ) -> None:
        """Raises lockrun.TooManyBoxesError at the cap."""
        await self.cleanup()
        config = config or SandboxSettings()
        self._box = await aio.Box.create(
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

    async def run_command(self, command: str, timeout: float | None = None) -> str:
        """Runs in one persistent shell, so `cd` and `export` carry over."""
        result = await self.box.sh(command, timeout=timeout)
        if result.reason == "timeout":
            raise TimeoutError(result.output)
        return result.output

    async def read_file(self, path: str) -> str:
        return (await self.box.read(path)).decode()

    async def write_file(self, path: str, content: str) -> None:
        await self.box.write(path, content)

    async def copy_to(self, local_path: str, container_path: str) -> None:
        await self.box.exec(["mkdir", "-p", "--", posixpath.dirname(container_path) or "."], check=True)
        await self.box.copy_to(local_path, container_path)

    async def copy_from(self, container_path: str, local_path: str) -> None:
        os.makedirs(os.path.dirname(local_path) or ".", exist_ok=True)
        await self.box.copy_from(container_path, local_path)

    async def cleanup(self) -> None:
        if self._box is not None:
            await self._box.rm(force=True)
            self._box = None


async def main(image: str, *commands: str) -> None:
    client = SandboxClient()
    await client.create(SandboxSettings(image=image))
    try:
        for command in commands:
            print(await client.run_command(command), end="")
    finally:
        await client.cleanup()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
