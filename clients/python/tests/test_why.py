"""why=True."""

from pathlib import Path

import lockrun


def test_denied_names_the_option(project: Path) -> None:
    outside = project.parent / "outside"
    outside.write_text("x")
    expected = [lockrun.Denial("read", str(outside), f"-r {outside}")]
    assert lockrun.run(["cat", outside]).denied == []
    assert lockrun.run(["cat", outside], why=True).denied == expected
    with lockrun.Box.create() as box:
        assert box.exec(["cat", outside], why=True).denied == expected
