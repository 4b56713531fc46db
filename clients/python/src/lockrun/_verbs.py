"""Each of lockrun's verbs as a Call. `Box` and `aio.Box` take their methods from here."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ._call import Call, nothing_of, report_of, result_of, stdout_of
from ._child import Ended, Sink
from ._input import Input
from ._options import BoxOptions, CommandOptions, Duration, Path, RunOptions, Size, Variables, arguments, flags
from ._result import Change, Report, Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
User = str | int | None
Paths = Path | Sequence[Path] | None


class Named:
    """A box is its name: lockrun keeps all of its state."""

    def __init__(self, name: str, *, owned: bool = False) -> None:
        self.name = name
        self._owned = owned

    def __repr__(self) -> str:
        return f"<lockrun box {self.name}>"


def _box(verb: str, parse: Callable[[Ended], T], *operands: Path, **options: object) -> Call[T]:
    return Call(["box", verb, "--json"], [*flags(options), "--", *map(os.fsdecode, operands)], parse)


def _changes_of(ended: Ended) -> list[Change]:
    return [Change.parse(change) for change in report_of(ended)]


def selection(only: Paths, except_: Paths) -> dict[str, Paths]:
    if isinstance(only, Sequence) and not only:  # with no flag, lockrun would apply everything
        raise ValueError("only is empty; pass None to apply every change")
    return {"only": only, "except": except_}


def available() -> Call[bool]:
    return Call(["check"], ["--json"], lambda ended: ended.status == 0)


def run(
    argv: Sequence[Path],
    *,
    input: Input | None = None,
    check: bool = False,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
    **options: Unpack[RunOptions],
) -> Call[Result]:
    """Runs one command in a fresh sandbox. The options are the long flags of `lockrun options`."""
    args = [*flags(options), "--", *arguments(argv)]
    return Call([], args, partial(result_of, check=check), input, on_stdout, on_stderr, has_result=True)


def create(name: str, options: BoxOptions) -> Call[None]:
    policy: dict[str, object] = {**options}
    cap = policy.pop("max_boxes", None)
    return replace(
        _box("create", nothing_of, name, **policy), env={} if cap is None else {"LOCKRUN_MAX_BOXES": str(cap)}
    )


def ls() -> Call[list[Report]]:
    """Reports on every box."""
    return _box("ls", report_of)


def gc() -> Call[Report]:
    """Removes expired boxes, and what killed ones left behind."""
    return _box("gc", report_of)


def exec(
    self: Named,
    argv: Sequence[Path],
    *,
    input: Input | None = None,
    tty: bool = False,
    check: bool = False,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
    **options: Unpack[CommandOptions],
) -> Call[Result]:
    """Runs a command in the box, and waits for it."""
    parse, operands = partial(result_of, check=check), [self.name, *arguments(argv)]
    call = _box("exec", parse, *operands, tty=tty, interactive=input is not None, **options)
    return replace(call, input=input, on_stdout=on_stdout, on_stderr=on_stderr, has_result=True)


def sh(
    self: Named,
    script: str,
    *,
    timeout: Duration | None = None,
    cpu_time: Duration | None = None,
    max_output: Size | None = None,
    check: bool = False,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
) -> Call[Result]:
    """Runs a script in the box's persistent shell, where `cd` and `export` carry over."""
    parse = partial(result_of, check=check)
    call = _box("sh", parse, self.name, timeout=timeout, cpu_time=cpu_time, max_output=max_output)
    return replace(call, input=script, on_stdout=on_stdout, on_stderr=on_stderr, has_result=True)


def shell(
    self: Named,
    *,
    env: Variables | None = None,
    workdir: Path | None = None,
    user: User = None,
    timeout: Duration | None = None,
) -> Call[Result]:
    """Runs an interactive shell on this program's own terminal. The result has no output."""
    parse = partial(result_of, check=False)
    call = _box("shell", parse, self.name, env=env, workdir=workdir, user=user, timeout=timeout)
    return replace(call, has_result=True, inherits_streams=True)


def spawn(self: Named, argv: Sequence[Path], *, tty: bool = False, **options: Unpack[CommandOptions]) -> Call[str]:
    """Starts a job, as `exec --detach` does, and returns its id."""
    call = _box("exec", lambda ended: str(report_of(ended)["id"]), self.name, *arguments(argv), tty=tty, **options)
    return replace(call, args=["--detach", *call.args])


def jobs(self: Named) -> Call[list[Report]]:
    """Reports on the box's jobs."""
    return _box("jobs", report_of, self.name)


def logs(
    self: Named, job: str, *, follow: bool = False, on_stdout: Sink | None = None, on_stderr: Sink | None = None
) -> Call[tuple[bytes, bytes]]:
    """Returns a job's stdout and stderr: so far, or with `follow`, to its end."""
    call = _box("logs", lambda ended: (stdout_of(ended), ended.stderr), self.name, job, follow=follow, raw=True)
    return replace(call, on_stdout=on_stdout, on_stderr=on_stderr)


def send(self: Named, job: str, data: Input = b"", *, eof: bool = False) -> Call[None]:
    """Writes to a job's stdin, and with `eof` closes it."""
    return replace(_box("send", nothing_of, self.name, job, eof=eof), input=data)


def wait(self: Named, job: str, *, timeout: Duration | None = None, check: bool = False) -> Call[Result]:
    """Returns a job's result, without the output, which `logs` has. Raises TimeoutError if it still runs."""

    def parse(ended: Ended) -> Result:
        if ended.stdout and json.loads(ended.stdout)["result"] is None:
            raise TimeoutError(f"job {job} of box {self.name} is still running")
        return result_of(replace(ended, stdout=b""), check)

    return replace(_box("wait", parse, self.name, job, timeout=timeout), has_result=True)


def kill(self: Named, job: str, signal: int | str | None = None) -> Call[None]:
    """Ends a job and all that it started, or sends it a signal."""
    named = [] if signal is None else [signal if isinstance(signal, str) else str(int(signal))]
    return _box("kill", nothing_of, self.name, job, *named)


def read(self: Named, path: Path, *, user: User = None, on_data: Sink | None = None) -> Call[bytes]:
    """Returns a file's content, or passes it to `on_data`."""
    return replace(_box("read", stdout_of, self.name, path, user=user), on_stdout=on_data)


def write(self: Named, path: Path, data: Input, *, user: User = None) -> Call[None]:
    """Writes a file, and makes its directories."""
    return replace(_box("write", nothing_of, self.name, path, user=user), input=data)


def _on_host(path: Path) -> str:
    """Spells a path so that lockrun cannot take it for NAME:PATH."""
    if not os.fsdecode(path):
        raise ValueError("the host's path is empty")
    return os.path.join(".", os.fsdecode(path))


def copy_to(self: Named, host_path: Path, box_path: Path, *, user: User = None) -> Call[None]:
    """Copies a file or a tree into the box, as `cp` does."""
    return _box("cp", nothing_of, _on_host(host_path), f"{self.name}:{os.fsdecode(box_path)}", user=user)


def copy_from(self: Named, box_path: Path, host_path: Path, *, user: User = None) -> Call[None]:
    """Copies a file or a tree out of the box, as `cp` does."""
    return _box("cp", nothing_of, f"{self.name}:{os.fsdecode(box_path)}", _on_host(host_path), user=user)


def export_tar(self: Named, path: Path = ".", *, user: User = None, on_data: Sink | None = None) -> Call[bytes]:
    """Returns a directory as a tar, or passes that to `on_data`."""
    return replace(_box("export", stdout_of, self.name, path, user=user), on_stdout=on_data)


def import_tar(self: Named, tar: Input, path: Path = ".", *, user: User = None) -> Call[None]:
    """Unpacks a tar in a directory."""
    return replace(_box("import", nothing_of, self.name, path, user=user), input=tar)


def pause(self: Named) -> Call[None]:
    """Freezes the box's processes."""
    return _box("pause", nothing_of, self.name)


def resume(self: Named) -> Call[None]:
    """Lets a paused box run on."""
    return _box("resume", nothing_of, self.name)


def stop(self: Named) -> Call[None]:
    """Ends the box's processes, and keeps its files."""
    return _box("stop", nothing_of, self.name)


def start(self: Named) -> Call[None]:
    """Starts a stopped box."""
    return _box("start", nothing_of, self.name)


def rm(self: Named, *, force: bool = False) -> Call[None]:
    """Removes the box and its files."""
    return _box("rm", nothing_of, self.name, force=force)


def inspect(self: Named) -> Call[Report]:
    """Reports on the box."""
    return _box("inspect", report_of, self.name)


def port(self: Named, port: int | str) -> Call[tuple[str, int]]:
    """Returns an address on the host that reaches a port of the box."""

    def address_of(ended: Ended) -> tuple[str, int]:
        report = report_of(ended)
        return report["host"], report["port"]

    return _box("port", address_of, self.name, str(port))


def allow(self: Named, *hosts: str) -> Call[None]:
    """Replaces the hosts that the box may reach. With none, it cuts the network."""
    return _box("allow", nothing_of, self.name, *hosts)


def diff(self: Named, dir: Path = "/") -> Call[list[Change]]:
    """Lists what has changed in the box since it was made, by absolute path."""
    return _box("diff", _changes_of, self.name, dir)


def patch(self: Named, dir: Path = "/") -> Call[bytes]:
    """Returns the same as a unified diff."""
    return _box("diff", stdout_of, self.name, dir, patch=True)


def snapshot(self: Named, tag: str, *, delete: bool = False) -> Call[None]:
    """Saves the box's files under a tag, or deletes that snapshot."""
    return _box("snapshot", nothing_of, self.name, tag, delete=delete)


def rollback(self: Named, tag: str | None = None) -> Call[None]:
    """Returns the box's files to a snapshot, or to how they began."""
    return _box("rollback", nothing_of, self.name, *([] if tag is None else [tag]))


def fork(self: Named, name: str) -> Call[None]:
    return _box("fork", nothing_of, self.name, name)


def apply(self: Named, *, only: Paths = None, except_: Paths = None, force: bool = False) -> Call[list[Change]]:
    """Writes the `cow` changes, or a part of them, to the host, and returns what it wrote."""
    return _box("apply", _changes_of, self.name, force=force, **selection(only, except_))


def commit(self: Named, ref: str) -> Call[Report]:
    """Saves the root filesystem as an image."""
    return _box("commit", report_of, self.name, ref)
