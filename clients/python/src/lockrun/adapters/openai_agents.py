# mypy: allow-subclassing-any, disable-error-code="import"
"""A sandbox provider for the OpenAI Agents SDK: `SandboxRunConfig(client=LockrunSandboxClient(image=...))`."""

from __future__ import annotations

import io
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agents.sandbox import errors
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import pty_types
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.dependencies import Dependencies
from agents.sandbox.session.manager import Instrumentation
from agents.sandbox.session.runtime_helpers import RESOLVE_WORKSPACE_PATH_HELPER, RuntimeHelperScript
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.session.sandbox_session import SandboxSession
from agents.sandbox.session.sandbox_session_state import SandboxSessionState
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from .. import aio
from .._errors import BoxStateError, NoSuchBoxError, NoSuchFileError, SetupError
from .._options import BoxOptions, CommandOptions
from ._openai_terminals import Terminals, notes_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["LockrunSandboxClient", "LockrunSandboxClientOptions", "LockrunSandboxSession", "LockrunSandboxSessionState"]


class LockrunSandboxClientOptions(BaseSandboxClientOptions):
    """The options of one session. The box's policy is the client's."""

    type: Literal["lockrun"] = "lockrun"
    exposed_ports: tuple[int, ...] = ()
    pause_on_exit: bool = False
    """Pause the box at the end of a run, with its processes, instead of removing it."""


class LockrunSandboxSessionState(SandboxSessionState):
    """Holds no policy, so a saved state cannot widen the box that it is resumed in."""

    type: Literal["lockrun"] = "lockrun"
    pause_on_exit: bool = False


class LockrunSandboxSession(BaseSandboxSession):
    """One box. The SDK's base class builds manifests, snapshots and the other file operations on these methods."""

    state: LockrunSandboxSessionState

    def __init__(self, state: LockrunSandboxSessionState, policy: BoxOptions) -> None:
        if any(getattr(grant, "host_path", None) for grant in state.manifest.extra_path_grants):
            raise ValueError("a path grant cannot have a host_path; share it with the client's read= or write=")
        self.state = state
        self.box = aio.Box(f"agents-{state.session_id.hex}")
        self._policy = policy
        self._env: dict[str, str] = {}
        self._terminals = Terminals(self.box)

    async def _ensure_backend_started(self) -> None:
        self._env = await self.state.manifest.environment.resolve()
        try:
            found = (await self.box.inspect())["state"]
        except NoSuchBoxError:
            policy = self._policy.copy()
            policy["workdir"] = self.state.manifest.root
            policy.setdefault("max_output", "16M")
            await aio.Box.create(self.box.name, **policy)
            self.state.workspace_root_ready = False
            self._set_start_state_preserved(False)
            return
        if found != "running":
            await (self.box.resume() if found == "paused" else self.box.start())
        # A box whose start never finished still needs its manifest.
        self._set_start_state_preserved(self.state.workspace_root_ready)

    async def _shutdown_backend(self) -> None:
        with suppress(NoSuchBoxError, BoxStateError):
            await (self.box.pause() if self.state.pause_on_exit else self.box.stop())

    async def running(self) -> bool:
        try:
            return bool((await self.box.inspect())["state"] == "running")
        except NoSuchBoxError:
            return False

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        """Has lockrun switch the user, where the base class would need sudo in the box."""
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*argv, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: str | User | None = None
    ) -> ExecResult:
        try:
            result = await self.box.exec(command, **self._command_options(timeout, user))
        except SetupError as error:
            raise errors.ExecTransportError(command=command, context={"reason": str(error)}, cause=error) from error
        if result.reason == "timeout":
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = result.stderr + notes_of(result).encode()
        return ExecResult(stdout=result.stdout, stderr=stderr, exit_code=result.returncode)

    def _command_options(self, timeout: float | None, user: str | User | None) -> CommandOptions:
        return {"env": self._env, "timeout": timeout, "user": _name_of(user)}

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        wait_ms = pty_types.clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        try:
            number = await self._terminals.start(argv, tty, self._command_options(timeout, user))
        except SetupError as error:
            raise errors.ExecTransportError(command=command, context={"reason": str(error)}, cause=error) from error
        return await self._terminals.poll(number, wait_ms, max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> pty_types.PtyExecUpdate:
        if chars:
            await self._terminals.type(session_id, chars)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars
        )
        return await self._terminals.poll(session_id, wait_ms, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._terminals.kill_all()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            host, host_port = await self.box.port(port)
        except SetupError as error:
            raise errors.ExposedPortUnavailableError(
                port=port, exposed_ports=self.state.exposed_ports, reason="backend_unavailable", cause=error
            ) from error
        return ExposedPortEndpoint(host=host, port=host_port)

    def _runtime_helpers(self) -> tuple[RuntimeHelperScript, ...]:
        return (RESOLVE_WORKSPACE_PATH_HELPER,)

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        """Follows links inside the box, so that the SDK's file tools stay within the workspace and its grants."""
        checked: Path = await self._validate_remote_path_access(path, for_write=for_write)
        return checked

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        checked = await self._validate_path_access(path)
        with _download(path) as file:
            await self.box.read(checked, user=_name_of(user), on_data=file.write)
        return file

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        checked = await self._validate_path_access(path, for_write=True)
        with _upload(path):
            await self.box.write(checked, data, user=_name_of(user))

    async def persist_workspace(self) -> io.IOBase:
        root = Path(self.state.manifest.root)
        exclude = ["./" + re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", str(p)) for p in self._persist_workspace_skip_relpaths()]
        with _download(root) as file:
            await self.box.export_tar(root, exclude=exclude, keep_owners=self._has_accounts(), on_data=file.write)
        return file

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = Path(self.state.manifest.root)
        with _upload(root):
            await self.box.import_tar(data, root, keep_owners=self._has_accounts())

    def _has_accounts(self) -> bool:
        return bool(self.state.manifest.users or self.state.manifest.groups)


class LockrunSandboxClient(BaseSandboxClient[LockrunSandboxClientOptions | None]):
    """Gives each session a box. The further keywords are those of `Box.create`, except `workdir`."""

    backend_id = "lockrun"
    supports_default_options = True

    def __init__(
        self,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **policy: Unpack[BoxOptions],
    ) -> None:
        if "workdir" in policy:
            raise TypeError("workdir is not a keyword: commands start in the manifest's root")
        self._instrumentation = instrumentation
        self._dependencies = dependencies
        self._policy = policy

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: LockrunSandboxClientOptions | None = None,
    ) -> SandboxSession:
        options, session_id = options or LockrunSandboxClientOptions(), uuid.uuid4()
        state = LockrunSandboxSessionState(
            session_id=session_id,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            manifest=manifest or Manifest(),
            exposed_ports=options.exposed_ports,
            pause_on_exit=options.pause_on_exit,
        )
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Wakes the session's box if that is still there. Otherwise `start` fills a new one from the snapshot."""
        if not isinstance(state, LockrunSandboxSessionState):
            raise TypeError(f"want the state of a lockrun session, not of a {state.type} one")
        session = LockrunSandboxSession(state, self._policy)
        await session._ensure_backend_started()
        return self._wrap_session(session, instrumentation=self._instrumentation)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """Removes the box, unless it has `pause_on_exit`: the SDK calls this at the end of every run."""
        inner = session._inner
        if not isinstance(inner, LockrunSandboxSession):
            raise TypeError("the session is not lockrun's")
        await (inner.shutdown() if inner.state.pause_on_exit else inner.box.rm(force=True))
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        # Later releases of the SDK check a payload with this method, and refuse a state that has not been through it.
        if check := getattr(self, "_deserialize_session_state_payload", None):
            state: SandboxSessionState = check(payload, LockrunSandboxSessionState)
            return state
        return LockrunSandboxSessionState.model_validate(payload)


def _name_of(user: str | User | None) -> str | None:
    return user if user is None or isinstance(user, str) else user.name


@contextmanager
def _download(path: Path) -> Iterator[io.BufferedRandom]:
    """Gives a temporary file to fill, and rewinds it. If that fails, it closes the file and raises the SDK's error."""
    file: Any = tempfile.TemporaryFile()
    try:
        yield file
    except BaseException as error:
        file.close()
        if isinstance(error, NoSuchFileError):
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        if isinstance(error, SetupError):
            raise errors.WorkspaceArchiveReadError(path=path, context={"reason": str(error)}, cause=error) from error
        raise
    file.seek(0)


@contextmanager
def _upload(path: Path) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise errors.WorkspaceArchiveWriteError(path=path, context={"reason": str(error)}, cause=error) from error
