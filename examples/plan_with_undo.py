"""Runs a plan's steps in an image and shows the diff, then saves the outcome as a new image or undoes it.

Usage: plan_with_undo.py IMAGE NEW_IMAGE STEP...
"""

import sys
from collections.abc import Callable, Sequence

import lockrun


def try_plan(box: lockrun.Box, steps: Sequence[str], new_image: str, approve: Callable[[bytes], bool]) -> bool:
    """Leaves the box's files as they were, ready for another plan, unless every step and `approve` succeed."""
    box.snapshot("before-plan")
    try:
        for step in steps:
            box.exec(["sh", "-ec", step], check=True)
        if approved := approve(box.patch()):
            box.commit(new_image)
    except BaseException:
        box.rollback("before-plan")
        raise
    if not approved:
        box.rollback("before-plan")
    return approved


def ask(patch: bytes) -> bool:
    for line in patch.decode(errors="replace").splitlines():
        line = line.expandtabs()
        print(line if line.isprintable() else ascii(line))  # a file's escape codes could hide a line
    return input("Keep this? [y/N] ").strip().lower() == "y"


def main(image: str, new_image: str, *steps: str) -> None:
    with lockrun.Box.create(image=image, memory="1G", timeout="10m", ttl="7d") as box:
        try:
            print(f"Saved as {new_image}." if try_plan(box, steps, new_image, ask) else "Rolled back.")
        except lockrun.CommandError as failure:
            sys.exit(f"Rolled back, since {failure}")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
