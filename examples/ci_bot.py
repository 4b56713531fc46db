# mypy: disable-error-code="import, no-redef"
"""A CI bot's sandbox, to use in place of packit's sandcastle. For the same job on a cluster, see k8s-job/.

Usage: ci_bot.py IMAGE CHECKOUT COMMAND...

To plug it in, set sandcastle.api.Sandcastle = ci_bot.Sandcastle.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lockrun

try:  # packit catches sandcastle's own classes
    from sandcastle.exceptions import SandcastleCommandFailed, SandcastleTimeoutReached
except ImportError:
    SandcastleTimeoutReached = TimeoutError

    @dataclass
    class SandcastleCommandFailed(Exception):
        output: str
        reason: str
        rc: int


@dataclass
class MappedDir:
    local_dir: Path
    path: Path


@dataclass
class Sandcastle:
    image_reference: str
    k8s_namespace_name: str = ""  # this, storage_class and appcode mean nothing without a cluster
    env_vars: Mapping[str, object] | None = None
    working_dir: str | None = None
    volume_mounts: Sequence[Any] | None = None
    mapped_dir: MappedDir | None = None
    storage_class: str | None = None
    appcode: str | None = None
    lifetime: float = 30 * 60
    box: lockrun.Box | None = None
    _cleanup: ExitStack = field(default_factory=ExitStack)

    def run(self, command: Sequence[str] | None = None) -> None:
        """Starts the sandbox. Given a command, it runs that and ends, as a pod does."""
        read: list[str] = []
        write: list[str] = []
        for volume in self.volume_mounts or []:  # the bot has a claimed volume at the same path; others start empty
            source = volume.path if volume.pvc else self._cleanup.enter_context(TemporaryDirectory())
            (read if volume.read_only else write).append(f"{source}:{volume.path}")
        cow, workdir = {}, self.working_dir
        if self.mapped_dir:
            checkout = self.mapped_dir.local_dir
            workdir = cow[checkout] = f"{self.mapped_dir.path}/sandcastle-exec-dir"  # where packit expects it
            # The bot will run git in this checkout, and git runs what .git/config and .git/hooks name.
            repositories = [git for git in checkout.rglob(".git") if not git.is_symlink()]
            read += [f"{git}:{workdir}/{git.relative_to(checkout)}" for git in repositories]
        self.box = lockrun.Box.create(
            image=self.image_reference,
            cow=cow,
            read=read,
            write=write,
            workdir=workdir,
            env=as_text(self.env_vars),
            memory="768M",
            max_output="4M",
            ttl=self.lifetime,
        )
        if command:
            try:
                self.exec(command)
            finally:
                self.delete_pod()

    def exec(
        self, command: Sequence[str], env: Mapping[str, object] | None = None, cwd: Path | str | None = None
    ) -> str:
        """Returns the output, or raises. Either way the checkout gets the changes. Processes do not last."""
        if self.box is None:
            raise SandcastleTimeoutReached("the sandbox has ended, or reached its timeout")
        try:
            if self.mapped_dir:
                self.box.apply()  # nothing to write yet, but the box now starts from the bot's latest edits
            self.box.mkdir(cwd or ".")
        except lockrun.NoSuchBoxError as error:
            raise SandcastleTimeoutReached("the sandbox has reached its timeout") from error
        result = self.box.exec(command, env=as_text(env), workdir=cwd)
        if self.mapped_dir:
            with suppress(lockrun.NoSuchBoxError):  # its time ran out, which killed the command
                self.box.apply()
        if result.returncode != 0:
            raise SandcastleCommandFailed(result.output, f"NonZeroExitCode {result.returncode}", result.returncode)
        return result.output

    def delete_pod(self) -> None:
        if self.box is not None:
            self.box.rm(force=True)
            self.box = None
        self._cleanup.close()


def as_text(env: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value or "") for name, value in (env or {}).items()}


def main(image: str, checkout: str, *commands: str) -> int:
    sandbox = Sandcastle(image, env_vars={"CI": "true"}, mapped_dir=MappedDir(Path(checkout), Path("/sandcastle")))
    sandbox.run()
    try:
        for command in commands:
            print(sandbox.exec(["sh", "-c", command]), end="")
    except SandcastleCommandFailed as failure:
        print(failure.output, end="", file=sys.stderr)
        return int(failure.rc)
    finally:
        sandbox.delete_pod()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
