"""examples/plan_with_undo.py."""

import pytest
from plan_with_undo import try_plan
from support import cli, run_example

import lockrun

STEPS = ["echo upgraded > /etc/motd", "rm /bin/vi", "mkdir /opt; echo tool > /opt/tool"]
LOOK = ["sh", "-c", "cat /etc/motd; ls -d /bin/vi /opt/tool"]
BEFORE, AFTER = b"welcome\n/bin/vi\n", b"upgraded\n/opt/tool\n"


def test_an_approved_plan_becomes_an_image(image: str) -> None:
    ran = run_example("plan_with_undo.py", image, "planned:1", *STEPS, input="y\n")
    assert "-welcome\n+upgraded\n" in ran.stdout and ran.stdout.endswith("Saved as planned:1.\n"), ran
    assert lockrun.run(LOOK, image="planned:1").stdout == AFTER
    assert lockrun.run(LOOK, image=image).stdout == BEFORE


def test_a_rejected_or_failed_plan_is_undone_and_the_box_takes_another(image: str) -> None:
    with lockrun.Box.create(image=image) as box:
        assert not try_plan(box, STEPS, "rejected:1", lambda patch: False)
        assert box.exec(LOOK).stdout == BEFORE and box.diff() == []

        with pytest.raises(lockrun.CommandError):
            try_plan(box, [*STEPS, "false"], "rejected:1", lambda patch: True)
        assert box.exec(LOOK).stdout == BEFORE
        assert b"rejected" not in cli("image", "ls")

        assert try_plan(box, STEPS, "planned:2", lambda patch: b"+tool\n" in patch)
        assert not try_plan(box, ["rm -r /opt"], "rejected:1", lambda patch: False)
        assert box.exec(LOOK).stdout == AFTER
