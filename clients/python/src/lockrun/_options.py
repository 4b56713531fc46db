"""Keywords to flags. What a flag means, and whether its value is good, is lockrun's business."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

Path = str | os.PathLike[str]
Size = str | int
Duration = str | float | timedelta
Shares = Path | Sequence[Path] | Mapping[Any, Path]
Variables = Sequence[str] | Mapping[str, str]
Labels = str | Sequence[str] | Mapping[str, str]


class CommandOptions(TypedDict, total=False):
    """The flags that each command of a box can have for itself."""

    env: Variables | None
    workdir: Path | None
    user: str | int | None
    timeout: Duration | None
    cpu_time: Duration | None
    max_output: Size | None
    why: bool | None


class Policy(CommandOptions, total=False):
    """The flags that single runs and boxes have in common."""

    preset: str | Sequence[str] | None
    read: Shares | None
    write: Shares | None
    read_try: Shares | None
    write_try: Shares | None
    repo: Path | None
    cow: Shares | None
    hide: Path | Sequence[Path] | None
    protect: Path | Sequence[Path] | None
    expose: Path | Sequence[Path] | None
    tmpfs: Path | Sequence[Path] | None
    device: Shares | None
    gpu: str | int | Sequence[int] | None
    home: Path | None
    env_file: Path | Sequence[Path] | None
    image: str | None
    pull: Literal["missing", "never", "always"] | None
    rootfs: Path | None
    memory: Size | None
    pids: int | None
    cpus: float | str | None
    disk: Size | None
    net: Literal["none", "host"] | None
    allow_host: str | Sequence[str] | None
    deny_host: str | Sequence[str] | None
    allow_http: str | Sequence[str] | None
    secret: str | Sequence[str] | None
    net_log: Path | None
    publish: str | int | Sequence[str | int] | None
    seccomp: Path | None
    isolation: Literal["auto", "namespaces", "landlock"] | None
    strict: bool | None
    policy: Path | Sequence[Path] | None


class RunOptions(Policy, total=False):
    """The flags of a single run."""

    apply: Literal["never", "success", "always", "ask", "keep"] | None
    entrypoint: str | None


class BoxOptions(Policy, total=False):
    """The flags of a new box."""

    idle_timeout: Duration | None
    on_idle: Literal["stop", "remove"] | None
    ttl: Duration | None
    label: Labels | None
    max_boxes: int | None


class UpdateOptions(TypedDict, total=False):
    """What can be changed in a box that exists. A limit or a lifetime of 0 lifts it."""

    memory: Size | None
    pids: int | None
    cpus: float | str | None
    disk: Size | None
    timeout: Duration | None
    cpu_time: Duration | None
    max_output: Size | None
    idle_timeout: Duration | None
    on_idle: Literal["stop", "remove"] | None
    ttl: Duration | None
    label: Labels | None
    unlabel: str | Sequence[str] | None
    read: Shares | None
    write: Shares | None
    cow: Shares | None
    read_try: Shares | None
    write_try: Shares | None
    hide: Path | Sequence[Path] | None
    protect: Path | Sequence[Path] | None
    expose: Path | Sequence[Path] | None
    tmpfs: Path | Sequence[Path] | None
    unshare: Path | Sequence[Path] | None


def command_line(words: str, /, *operands: Path, **options: object) -> list[str]:
    """Puts the operands after "--", so that none can pass for a flag."""
    return [*words.split(), *flags(options), "--", *map(os.fsdecode, operands)]


def flags(options: Mapping[str, object]) -> list[str]:
    """Spells each option as --name=value, so that no value can pass for a flag."""
    for name in ("result", "explain", "json", "help", "detach"):
        if name in options:
            raise TypeError(f"{name} is not a keyword: the client needs that flag for itself")
    return [f"--{name.replace('_', '-')}={text}" for name, value in options.items() for text in _texts(name, value)]


def arguments(argv: Sequence[Path]) -> list[str]:
    if isinstance(argv, str | bytes):
        raise TypeError("argv is a list of arguments; for a line of shell, pass ['sh', '-c', line]")
    return [os.fsdecode(argument) for argument in argv]


def _texts(name: str, value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, Mapping):
        return [_pair(name, _text(name, key), _text(name, item)) for key, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike):
        texts = [_text(name, item) for item in value]
        return [",".join(texts)] if name == "gpu" and texts else texts  # a second --gpu would replace the first
    return [_text(name, value)]


def _pair(name: str, key: str, value: str) -> str:
    if name in ("env", "label"):
        if "=" in key:
            raise ValueError(f"{name}: the name {key!r} contains '='")
        return f"{key}={value}"
    if not value.startswith("/"):  # lockrun would take the pair for one path
        raise ValueError(f"{name}: the place for {key!r} must be an absolute path, not {value!r}")
    return f"{key}:{value}"


def _text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{name}: want text, a number or a path, not {type(value).__name__}")
