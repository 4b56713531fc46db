"""The verbs of `lockrun image`, `preset` and `home` as Calls, for both the blocking API and `aio`."""

from __future__ import annotations

import os

from ._call import Call, report_of, stdout_of
from ._exchange import Sink
from ._input import Input
from ._options import Path, command_line
from ._result import Report


def pull_image(name: str, *, platform: str | None = None) -> Call[Report]:
    """Fetches an image from its registry, or updates it."""
    return Call(command_line("image pull --json", name, platform=platform), parse=report_of)


def import_image(
    source: os.PathLike[str] | Input, name: str, *, ref: str | None = None, platform: str | None = None
) -> Call[Report]:
    """Stores an OCI layout, a `docker save` archive or a rootfs tar. `source` is a path, bytes or an open file."""
    if isinstance(source, str | os.PathLike):
        file, data = os.path.join(".", source), None
    else:
        file, data = "-", source
    return Call(command_line("image import --json", file, name, ref=ref, platform=platform), data, parse=report_of)


def export_image(name: str, output: Path | None = None, *, on_data: Sink | None = None) -> Call[bytes]:
    """Returns an image as a tar for `docker load`, unless that goes to the file `output` or to `on_data`."""
    return Call(command_line("image export", name, output=output), on_stdout=on_data, parse=stdout_of)


def list_images() -> Call[list[Report]]:
    """Reports on every stored image."""
    return Call(command_line("image ls --json"), parse=report_of)


def remove_images(*names: str, force: bool = False) -> Call[Report]:
    """Removes names, and each image that loses its last one."""
    return Call(command_line("image rm --json", *names, force=force), parse=report_of)


def prune_images(*, all: bool = False) -> Call[Report]:
    """Removes the images without a name, or with `all` every one that nothing uses."""
    return Call(command_line("image prune --json", all=all), parse=report_of)


def list_presets() -> Call[list[Report]]:
    """Reports on your presets and the built-in ones."""
    return Call(command_line("preset ls --json"), parse=report_of)


def show_preset(name: str) -> Call[Report]:
    """Reports on a preset, with its file as `text`."""
    return Call(command_line("preset show --json", name), parse=report_of)


def list_homes() -> Call[list[Report]]:
    """Reports on the homes that `home="project"` keeps."""
    return Call(command_line("home ls --json"), parse=report_of)


def remove_homes(*projects: Path) -> Call[Report]:
    """Removes homes, each given by its project's directory or its id. With none, it removes this project's."""
    return Call(command_line("home rm --json", *projects), parse=report_of)


def prune_homes(*, all: bool = False) -> Call[Report]:
    """Removes the homes of projects that are gone, or with `all` every one that is not in use."""
    return Call(command_line("home prune --json", all=all), parse=report_of)
