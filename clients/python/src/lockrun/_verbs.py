"""Each of lockrun's verbs as a Call. `Box` and `aio.Box` take their methods from here."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ._call import Call, nothing_of, report_of, result_of, stdout_of
from ._exchange import Ended, Sink
from ._input import Input
from ._options import (
    BoxOptions,
    CommandOptions,
    Duration,
    Labels,
    Path,
    RunOptions,
    Size,
    UpdateOptions,
    Variables,
    arguments,
    command_line,
)
from ._reports import Cell, Entry, Log
from ._result import Change, Report, Result
from ._terminal import TerminalExchange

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


class NewNames(list[str]):
    """The names of boxes to make: those given, or a number of fresh ones."""

    def __init__(self, wanted: str | Sequence[str] | int | None) -> None:
        self.are_fresh = wanted is None or isinstance(wanted, int)
        if wanted is None or isinstance(wanted, int):
            super().__init__("box-" + secrets.token_hex(6) for _ in range(1 if wanted is None else wanted))
        else:
            super().__init__([wanted] if isinstance(wanted, str) else wanted)


def _box(verb: str, parse: Callable[[Ended], T], /, *operands: Path, **options: object) -> Call[T]:
    return Call(command_line(f"box {verb} --json", *operands, **options), parse=parse)


def _changes_of(ended: Ended) -> list[Change]:
    return [Change.parse(change) for change in report_of(ended)]


def selection(only: Paths, except_: Paths) -> dict[str, Paths]:
    if isinstance(only, Sequence) and not only:  # with no flag, lockrun would apply everything
        raise ValueError("only is empty; pass None to apply every change")
    return {"only": only, "except": except_}


def available() -> Call[bool]:
    return Call(["check", "--json"], parse=lambda ended: ended.status == 0)


def check() -> Call[Report]:
    """Tries each protection, and reports what this host can enforce."""
    # A host that can run no sandbox gets a report too, with a status that is not 0.
    return Call(["check", "--json"], parse=lambda ended: dict(json.loads(ended.stdout or stdout_of(ended))))


def explain(argv: Sequence[Path] = (), **options: Unpack[RunOptions]) -> Call[str]:
    """Returns the policy that `run` would have with these options. It runs nothing."""
    args = command_line("--explain", *arguments(argv), **options)
    return Call(args, parse=lambda ended: stdout_of(ended).decode(errors="replace"))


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
    args = command_line("", *arguments(argv), **options)
    return Call(args, input, on_stdout, on_stderr, has_result=True, parse=partial(result_of, check=check))


def create(name: str, options: BoxOptions) -> Call[None]:
    policy: dict[str, object] = {**options}
    cap = policy.pop("max_boxes", None)
    return replace(
        _box("create", nothing_of, name, **policy), env={} if cap is None else {"LOCKRUN_MAX_BOXES": str(cap)}
    )


def update(self: Named, **options: Unpack[UpdateOptions]) -> Call[None]:
    """Changes the box's limits, lifetimes and labels at once, and its shares from the next start."""
    return _box("update", nothing_of, self.name, **options)


def ls(*, label: Labels | None = None) -> Call[list[Report]]:
    """Reports on every box, or on those that have all of these labels."""
    return _box("ls", report_of, label=label)


def stats(self: Named) -> Call[Report]:
    """Reports on the memory, CPU, processes and disk that the box uses."""
    return _box("stats", lambda ended: dict(report_of(ended)[0]), self.name)


def stats_of(*names: str) -> Call[list[Report]]:
    """Returns the `stats` of these boxes, or with no names of every box."""
    return _box("stats", report_of, *names)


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
    why: bool | None = None,
    check: bool = False,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
) -> Call[Result]:
    """Runs a script in the box's persistent shell, where `cd` and `export` carry over."""
    parse = partial(result_of, check=check)
    call = _box("sh", parse, self.name, timeout=timeout, cpu_time=cpu_time, max_output=max_output, why=why)
    return replace(call, input=script, on_stdout=on_stdout, on_stderr=on_stderr, has_result=True)


def code(
    self: Named,
    source: str = "",
    *,
    restart: bool = False,
    timeout: Duration | None = None,
    max_output: Size | None = None,
) -> Call[Cell]:
    """Runs Python in the box's lasting interpreter, where variables carry over. An exception is the cell's `error`."""

    def parse(ended: Ended) -> Cell:
        result = result_of(replace(ended, stdout=b""), check=False)
        return Cell.parse(json.loads(ended.stdout), result)

    call = _box("code", parse, self.name, restart=restart, timeout=timeout, max_output=max_output)
    return replace(call, input=source, has_result=True)


def shell(
    self: Named,
    *,
    env: Variables | None = None,
    workdir: Path | None = None,
    user: User = None,
    timeout: Duration | None = None,
    why: bool | None = None,
) -> Call[Result]:
    """Runs an interactive shell on this program's own terminal. The result has no output."""
    parse = partial(result_of, check=False)
    call = _box("shell", parse, self.name, env=env, workdir=workdir, user=user, timeout=timeout, why=why)
    return replace(call, exchange=TerminalExchange)


def spawn(self: Named, argv: Sequence[Path], *, tty: bool = False, **options: Unpack[CommandOptions]) -> Call[str]:
    """Starts a job, as `exec --detach` does, and returns its id."""
    operands = [self.name, *arguments(argv)]
    return _box("exec --detach", lambda ended: str(report_of(ended)["id"]), *operands, tty=tty, **options)


def jobs(self: Named) -> Call[list[Report]]:
    """Reports on the box's jobs."""
    return _box("jobs", report_of, self.name)


def _streams_of(ended: Ended) -> tuple[bytes, bytes]:
    return stdout_of(ended), ended.stderr


def logs(
    self: Named,
    job: str,
    *,
    follow: bool = False,
    since: int | None = None,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
) -> Call[tuple[bytes, bytes]]:
    """Returns a job's stdout and stderr: so far, or with `follow`, to its end."""
    call = _box("logs --raw", _streams_of, self.name, job, follow=follow, since=since)
    return replace(call, on_stdout=on_stdout, on_stderr=on_stderr)


def read_log(self: Named, job: str, *, since: int | None = None, follow: bool = False) -> Call[Log]:
    """Returns a job's output as text, from an earlier call's `next_offset` on."""
    return _box("logs", lambda ended: Log.parse(report_of(ended)), self.name, job, since=since, follow=follow)


def resize(self: Named, job: str, columns: int, rows: int) -> Call[None]:
    """Sets the size of a job's terminal."""
    return _box("resize", nothing_of, self.name, job, f"{columns}x{rows}")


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


def _entry_of(ended: Ended) -> Entry:
    return Entry.parse(report_of(ended))


def files(self: Named, path: Path = ".", *, user: User = None) -> Call[list[Entry]]:
    """Lists a directory, by name."""
    return _box("files", lambda ended: [Entry.parse(entry) for entry in report_of(ended)], self.name, path, user=user)


def stat(self: Named, path: Path, *, dereference: bool = False, user: User = None) -> Call[Entry]:
    """Describes a file. For a symbolic link that is the link itself, unless `dereference` is set."""
    return _box("stat", _entry_of, self.name, path, dereference=dereference, user=user)


def mkdir(self: Named, path: Path, *, user: User = None) -> Call[Entry]:
    """Makes a directory and its parents, unless they exist."""
    return _box("mkdir", _entry_of, self.name, path, user=user)


def remove(self: Named, path: Path, *, recursive: bool = False, force: bool = False, user: User = None) -> Call[None]:
    """Removes a file or an empty directory, or with `recursive` a tree. `force` ignores a missing path."""
    return _box("remove", nothing_of, self.name, path, recursive=recursive, force=force, user=user)


def move(self: Named, source: Path, destination: Path, *, user: User = None) -> Call[Entry]:
    """Renames a file or a tree, or moves it into a directory, as `mv` does."""
    return _box("move", _entry_of, self.name, source, destination, user=user)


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


def export_tar(
    self: Named,
    path: Path = ".",
    *,
    exclude: Paths = None,
    keep_owners: bool = False,
    user: User = None,
    on_data: Sink | None = None,
) -> Call[bytes]:
    """Returns a directory as a tar, or passes that to `on_data`."""
    call = _box("export", stdout_of, self.name, path, exclude=exclude, keep_owners=keep_owners, user=user)
    return replace(call, on_stdout=on_data)


def import_tar(
    self: Named, tar: Input, path: Path = ".", *, keep_owners: bool = False, user: User = None
) -> Call[None]:
    """Unpacks a tar in a directory."""
    return replace(_box("import", nothing_of, self.name, path, keep_owners=keep_owners, user=user), input=tar)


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


def close_port(self: Named, port: int | str) -> Call[None]:
    """Stops publishing a port, and ends its connections."""
    return _box("port --close", nothing_of, self.name, str(port))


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


def snapshots(self: Named) -> Call[list[str]]:
    """Returns the tags of the box's snapshots."""
    return _box("snapshot", report_of, self.name)


def rollback(self: Named, tag: str | None = None) -> Call[None]:
    """Returns the box's files to a snapshot, or to how they began."""
    return _box("rollback", nothing_of, self.name, *([] if tag is None else [tag]))


def fork(self: Named, names: Sequence[str], from_: str | None, ttl: Duration | None) -> Call[None]:
    return _box("fork", nothing_of, self.name, *names, ttl=ttl, **{"from": from_})


def remove_boxes(names: Sequence[str]) -> Call[None]:
    return _box("rm", nothing_of, *names, force=True)


def apply(self: Named, *, only: Paths = None, except_: Paths = None, force: bool = False) -> Call[list[Change]]:
    """Writes the `cow` changes, or a part of them, to the host, and returns what it wrote."""
    return _box("apply", _changes_of, self.name, force=force, **selection(only, except_))


def commit(self: Named, ref: str) -> Call[Report]:
    """Saves the root filesystem as an image."""
    return _box("commit", report_of, self.name, ref)
