"""A sandbox that outlives its process, in the shape of the OpenAI Agents SDK's sandbox client and session.

Usage: long_lived_agent.py IMAGE STATE_FILE COMMAND

Each call resumes the session that STATE_FILE names, or creates one; runs the command; and pauses the session.
"""

import asyncio
import json
import os
import shlex
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import lockrun
from lockrun import aio


@dataclass(frozen=True)
class SessionState:
    box: str
    image: str
    snapshot: str  # the path of the workspace's tar, which `stop` writes


class Session:
    def __init__(self, box: aio.Box, state: SessionState) -> None:
        self.box = box
        self.state = state

    async def exec(
        self, *command: str, timeout: float | None = None, shell: bool = True, user: str | None = None
    ) -> lockrun.Result:
        """Any number of these can run at once."""
        if shell:
            command = ("sh", "-lc", command[0] if len(command) == 1 else shlex.join(command))
        return await self.box.exec(command, timeout=timeout, user=user)

    async def read(self, path: Path, *, user: str | None = None) -> IO[bytes]:
        data = tempfile.TemporaryFile()
        await self.box.read(path, user=user, on_data=data.write)
        data.seek(0)
        return data

    async def write(self, path: Path, data: IO[bytes], *, user: str | None = None) -> None:
        await self.box.write(path, data, user=user)

    async def running(self) -> bool:
        try:
            return bool((await self.box.inspect())["state"] == "running")
        except lockrun.NoSuchBoxError:
            return False

    async def resolve_exposed_port(self, port: int) -> tuple[str, int]:
        return await self.box.port(port)

    async def persist_workspace(self) -> IO[bytes]:
        data = tempfile.TemporaryFile()
        await self.box.export_tar(on_data=data.write)
        data.seek(0)
        return data

    async def hydrate_workspace(self, data: IO[bytes]) -> None:
        """The files then belong to the box's own user, whoever wrote them."""
        await self.box.import_tar(data)

    async def stop(self) -> None:
        """Saves the workspace. As in the SDK, the sandbox runs on."""
        partial = self.state.snapshot + ".partial"
        with open(partial, "wb") as tar:
            await self.box.export_tar(on_data=tar.write)
        os.replace(partial, self.state.snapshot)

    async def shutdown(self) -> None:
        """Pauses, as a hosted provider does with pause_on_exit: the processes keep their memory."""
        await self.box.pause()


class Client:
    async def create(self, *, image: str, snapshot: str) -> Session:
        box = await aio.Box.create(image=image, memory="1G", max_output="4M", ttl="7d")
        return Session(box, SessionState(box.name, image, os.path.abspath(snapshot)))

    async def resume(self, state: SessionState) -> Session:
        """Finds the same box if it is still there, and otherwise fills a new one from the snapshot."""
        box = aio.Box(state.box)
        try:
            found = (await box.inspect())["state"]
        except lockrun.NoSuchBoxError:
            with open(state.snapshot, "rb") as tar:
                session = await self.create(image=state.image, snapshot=state.snapshot)
                await session.hydrate_workspace(tar)
            return session
        if found == "paused":
            await box.resume()
        elif found == "stopped":  # after a reboot, say
            await box.start()
        return Session(box, state)

    async def delete(self, session: Session) -> None:
        await session.box.rm(force=True)

    def serialize_session_state(self, state: SessionState) -> dict[str, Any]:
        return asdict(state)

    def deserialize_session_state(self, payload: dict[str, Any]) -> SessionState:
        return SessionState(**payload)


async def main(image: str, state_file: Path, command: str) -> int:
    client = Client()
    if state_file.exists():
        session = await client.resume(client.deserialize_session_state(json.loads(state_file.read_text())))
    else:
        session = await client.create(image=image, snapshot=f"{state_file}.tar")
    state_file.write_text(json.dumps(client.serialize_session_state(session.state)))
    result = await session.exec(command)
    print(result.output, end="")
    await session.stop()
    await session.shutdown()
    return result.returncode


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])) if len(sys.argv) == 4 else __doc__)
