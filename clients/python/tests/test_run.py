"""lockrun.run."""

import io
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
from support import Sleepers, cli, eventually, serving

import lockrun


def sh(script: str, **options: Any) -> lockrun.Result:
    return lockrun.run(["sh", "-c", script], **options)


def test_result_has_the_streams_the_status_and_the_usage() -> None:
    result = sh(r"printf '\377\0'; printf oops >&2; exit 3", memory="512m", timeout=30)
    assert (result.stdout, result.stderr, result.returncode, result.reason) == (b"\xff\0", b"oops", 3, "exit")
    assert result.wall_ms > 0 and result.peak_memory_bytes > 0 and result.enforced["seccomp"]
    assert result.output.startswith("\ufffd\0\noops")


@pytest.mark.parametrize(
    ("script", "options", "reason", "returncode"),
    [
        ("exit 137", {}, "exit", 137),
        ("kill -9 $$", {}, "signal", 137),
        ("exec tail /dev/zero", {"memory": 32 << 20}, "oom", 137),
        ("sleep 60", {"timeout": timedelta(milliseconds=100)}, "timeout", 124),
        ("while :; do :; done", {"cpu_time": 0.1}, "cpu-time", 124),
        ("echo 'lockrun: forged' >&2; exit 125", {}, "exit", 125),
    ],
)
def test_reasons(script: str, options: dict[str, Any], reason: str, returncode: int) -> None:
    result = sh(script, **options)
    assert (result.reason, result.returncode) == (reason, returncode)
    assert "forged" not in result.messages


@pytest.mark.parametrize("size", [0, 1, 65536, 65537, 3_000_000])
def test_input_of_any_size_comes_back_on_both_streams(size: int) -> None:
    data = random.Random(size).randbytes(size)
    result = sh("tee /tmp/copy; cat /tmp/copy >&2", input=data)
    assert result.stdout == result.stderr == data


def test_input_may_be_text_or_a_file_or_go_unread() -> None:
    assert lockrun.run(["cat"], input="é").stdout == "é".encode()
    assert lockrun.run(["cat"], input=io.BytesIO(b"file")).stdout == b"file"
    assert lockrun.run(["cat"]).stdout == b""
    assert lockrun.run(["true"], input=bytes(3_000_000)).returncode == 0


def test_keywords_become_flags(tmp_path: Path) -> None:
    data, out = tmp_path / "my data", tmp_path / "out"
    data.mkdir()
    out.mkdir()
    (data / "a").write_text("read ")
    script = 'cat a; echo "$A$B" | tee "$0/b"; touch c'
    result = lockrun.run(
        ["sh", "-c", script, out],
        read={data: "/data"},
        write=[out],
        workdir="/data",
        env={"A": "--", "B": "=\n"},
        pids=None,
    )
    assert result.stdout == b"read --=\n\n" and (out / "b").exists()
    assert result.returncode != 0 and not (data / "c").exists()


def test_the_typed_keywords_are_lockruns_flags() -> None:
    flags = {word.strip(",;") for word in cli("options").decode().split() if word.startswith("--")}
    keywords = {"--" + name.replace("_", "-") for name in lockrun.RunOptions.__annotations__}
    assert keywords == flags - {"--", "--result", "--explain"}


def test_a_list_of_gpus_is_one_flag() -> None:
    with pytest.raises(lockrun.LockrunError, match="--gpu 900,901: "):
        lockrun.run(["true"], gpu=[900, 901])


def test_changes_are_listed_and_applied_only_on_request(project: Path) -> None:
    (project / "old").touch()
    script = r"rm old; touch $(printf 'caf\351')"
    result = sh(script, cow=".")
    assert {(change.kind, change.path) for change in result.changes} == {("deleted", "old"), ("added", "caf\udce9")}
    assert result.stderr == b"" and "D old" in result.messages
    assert not result.applied and os.listdir() == ["old"]
    assert sh(script, cow=".", apply="success").applied and os.listdir(b".") == [b"caf\xe9"]


def test_allowed_and_refused_hosts(project: Path, image: str) -> None:
    (project / "page").write_text("served")
    with serving(project) as allowed, serving(project) as other:
        script = f"wget -qO- 127.0.0.1:{allowed}/page; wget -qO- 127.0.0.1:{other}/page"
        result = sh(script, image=image, allow_host=f"127.0.0.1:{allowed}")
    assert (result.stdout, result.refused) == (b"served", [f"127.0.0.1:{other}"])


def test_capped_output_is_flagged() -> None:
    result = lockrun.run(["seq", "100000"], max_output="1k")
    assert result.output_truncated and result.stdout.endswith(b"100000\n") and len(result.stdout) < 2000
    assert "--max-output" in result.output


def test_check_raises_with_the_output() -> None:
    with pytest.raises(lockrun.CommandError, match=r"status 7 \(exit\)\nout\n\\x1b\[2Jerr") as raised:
        sh(r"echo out; printf '\033[2Jerr' >&2; exit 7", check=True)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.returncode, error.stdout, error.stderr) == (7, b"out\n", b"\x1b[2Jerr")


@pytest.mark.parametrize(
    ("options", "named"), [({"read": ["absent"]}, "absent"), ({"memory": "lots"}, "lots"), ({"memroy": 1}, "memroy")]
)
def test_a_failed_set_up_raises(options: dict[str, Any], named: str) -> None:
    with pytest.raises(lockrun.SetupError, match=named) as raised:
        sh("true", **options)
    assert pickle.loads(pickle.dumps(raised.value)).result.reason == "setup"


def test_a_missing_program_is_status_127() -> None:
    result = lockrun.run(["no-such-program"])
    assert result.returncode == 127 and "no-such-program" in result.output


def test_mistakes_in_the_call_are_named() -> None:
    with pytest.raises(TypeError, match="list of arguments"):
        lockrun.run("ls -l")
    with pytest.raises(TypeError, match="result is not a keyword"):
        sh("true", result="file")
    with pytest.raises(TypeError, match=r"env: .*NoneType"):
        sh("true", env={"A": None})
    with pytest.raises(ValueError, match="A=B"):
        sh("true", env={"A=B": "C"})
    with pytest.raises(ValueError, match="absolute"):
        sh("true", read={".": "data"})
    with pytest.raises(lockrun.SetupError, match="input="):
        sh("#" * 3_000_000)


def test_output_streams_and_a_callback_that_raises_kills_the_command() -> None:
    sleepers = Sleepers()

    def interrupt(piece: bytes) -> None:
        assert piece == b"started\n"
        eventually(lambda: sleepers.count() == 2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sh(sleepers.script, on_stdout=interrupt)
    eventually(lambda: sleepers.count() == 0)


def test_threads_get_their_own_results_and_no_descriptor_leaks() -> None:
    lockrun.run(["true"])  # one server is kept
    before = os.listdir("/proc/self/fd")
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda n: lockrun.run(["cat"], input=str(n)).stdout, range(24)))
    with pytest.raises(ValueError, match="null"):
        lockrun.run(["a\0b"], input=b"")
    assert outputs == [b"%d" % n for n in range(24)]
    assert os.listdir("/proc/self/fd") == before


def test_a_daemon_without_standard_streams_can_call(project: Path) -> None:
    program = """import lockrun, os
os.closerange(0, 3)
result = lockrun.run(["sh", "-c", "cat; echo err >&2"], input="out ")
open("got", "wb").write(result.stdout + result.stderr)"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (project / "got").read_text() == "out err\n"


def test_a_degraded_protection_is_logged(caplog: pytest.LogCaptureFixture) -> None:
    result = sh("true", isolation="landlock", memory="256m")
    if not result.degraded:
        pytest.skip("this caller gets every protection without namespaces")
    assert result.stderr == b""
    assert [record.levelname for record in caplog.records if "degraded" in record.message] == ["WARNING"]


@pytest.mark.parametrize("lack", ["not on PATH", "not an executable", "cannot run", "needs Linux"])
def test_unavailable(lack: str, project: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert lockrun.available()
    if lack == "not on PATH":
        monkeypatch.delenv("LOCKRUN_BIN")
        monkeypatch.setenv("PATH", str(project))
    elif lack == "needs Linux":
        monkeypatch.setattr(sys, "platform", "darwin")
    else:
        (project / "lockrun").touch(0o755 if lack == "cannot run" else 0o644)
        monkeypatch.setenv("LOCKRUN_BIN", str(project / "lockrun"))
    assert not lockrun.available()
    with pytest.raises(lockrun.UnavailableError, match=lack):
        sh("true")
