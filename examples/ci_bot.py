"""A CI bot's sandbox, in the shape of packit's sandcastle. For the same job on a cluster, see k8s-job/.

Usage: ci_bot.py IMAGE CHECKOUT COMMAND...
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import lockrun

MAPPED_DIR = "/src"


class Sandcastle:
    def __init__(self, box: lockrun.Box) -> None:
        self.box = box

    def exec(self, command: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None) -> str:
        """Returns the output, or raises lockrun.CommandError. Either way the checkout gets the changes.

        Files outside the checkout last from one command to the next, but processes do not.
        """
        self.box.apply()  # nothing to write yet, but the box now starts from the bot's latest edits
        try:
            return self.box.exec(command, env=env, workdir=cwd, check=True).output
        finally:
            self.box.apply()


@contextmanager
def sandcastle(image: str, checkout: Path, env_vars: Mapping[str, str] | None = None) -> Iterator[Sandcastle]:
    # The bot will run git in this checkout, and git runs what .git/config and .git/hooks name.
    git = checkout / ".git"
    with lockrun.Box.create(
        image=image,
        cow={checkout: MAPPED_DIR},
        read={git: f"{MAPPED_DIR}/.git"} if git.exists() else None,
        workdir=MAPPED_DIR,
        env=env_vars,
        memory="1G",
        timeout="30m",
        max_output="4M",
        ttl="1d",  # in case this process is killed
    ) as box:
        yield Sandcastle(box)


def main(image: str, checkout: str, *commands: str) -> int:
    with sandcastle(image, Path(checkout), {"CI": "true"}) as sandbox:
        for command in commands:
            try:
                print(sandbox.exec(["sh", "-c", command]), end="")
            except lockrun.CommandError as failure:
                print(f"{command}: {failure}", file=sys.stderr)
                return failure.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
