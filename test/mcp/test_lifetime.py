"""How the server starts, and what becomes of its box."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from support import LOCKRUN, SERVER, boxes, connect, lockrun, wait_for


def start(*options):
    """Starts a server that no client library would stop, with a command in progress."""
    server = subprocess.Popen([SERVER, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send(server, id=1, method="initialize", params=hello)
    assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "lockrun"
    send(server, method="notifications/initialized")
    send(server, id=2, method="tools/call", params={"name": "run_command", "arguments": {"command": "sleep 600"}})
    wait_for(lambda: boxes()[0]["commands"] == 1)
    return server


def send(server, **message):
    server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    server.stdin.flush()


def run(*command, env=None):
    return subprocess.run(command, input="", capture_output=True, text=True, env=env, timeout=60)


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM", "SIGINT", "SIGHUP", "SIGPIPE"])
def test_the_box_is_gone_when_the_server_exits(ending):
    with start() as server:
        if ending == "EOF":
            server.stdin.close()
        elif ending == "SIGPIPE":
            server.stdout.close()
            send(server, id=3, method="ping")
        else:
            os.killpg(server.pid, signal.Signals[ending])
        assert (server.wait(60), boxes()) == (0, [])


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_box_goes_after_a_sigkill(kill):
    with start() as server:
        kill(server.pid, signal.SIGKILL)
        wait_for(lambda: boxes() == [])


@pytest.mark.parametrize("ending", ["cancel", "SIGKILL"])
def test_an_apply_that_has_begun_is_finished(tmp_path, ending):
    with start("--cow", tmp_path, "-C", tmp_path, "--allow-apply") as server:
        lockrun("box", "sh", boxes()[0]["name"], "touch $(seq 1000)")
        send(server, id=3, method="tools/call", params={"name": "apply", "arguments": {}})
        wait_for(lambda: os.listdir(tmp_path))
        if ending == "cancel":
            send(server, method="notifications/cancelled", params={"requestId": 3})
        else:
            os.killpg(server.pid, signal.SIGKILL)
    wait_for(lambda: boxes() == [])
    assert (len(os.listdir(tmp_path)), json.loads(lockrun("changes", "ls", "--json"))) == (1000, [])


def test_the_box_goes_with_the_server_if_its_owner_was_killed():
    with start() as server:
        owner = run("pgrep", "--parent", str(server.pid), "--full", "own-box").stdout
        os.kill(int(owner), signal.SIGKILL)
    assert boxes() == []


def test_a_sigkill_during_the_start_leaves_no_box():
    for milliseconds in range(0, 100, 10):
        with subprocess.Popen([SERVER], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as server:
            time.sleep(milliseconds / 1000)
            server.kill()
            assert server.stderr.read() == b""  # it ends when the box's owner does
        assert (boxes(), lockrun("box", "gc")) == ([], "")


def test_a_named_box_stays_and_its_command_does_not():
    with start("--name", "dev") as server:
        server.kill()
    wait_for(lambda: [(box["name"], box["commands"]) for box in boxes()] == [("dev", 0)])


@pytest.mark.anyio
async def test_a_named_box_is_used_again_but_not_with_another_policy():
    options = ["--name", "dev", "-m", "256M", "--ttl", "1h", "-e", "HOME", "--preset", "browser"]
    async with connect(*options) as tools:
        await tools.ok("write_file", path="note", content="kept")
    lockrun("box", "stop", "dev")
    for again in (options, options[:2]):
        async with connect(*again) as tools:
            assert "256M of memory" in tools.instructions
            assert await tools.ok("run_command", command="cat note") == "kept"
    refused = run(SERVER, "--name", "dev", "-m", "128M")
    assert refused.returncode == 125 and "its policy is not the one" in refused.stderr


@pytest.mark.anyio
async def test_a_box_that_has_stopped_starts_again_and_a_removed_one_says_so():
    async with connect() as tools:
        (box,) = boxes()
        assert box["labels"] == {"lockrun-mcp": ""}
        lockrun("box", "stop", box["name"])
        assert (await tools.ok("run_command", command="echo up")).startswith("up\nlockrun: the sandbox had stopped")
        lockrun("box", "rm", box["name"])
        assert "has been removed" in await tools.fails("run_command", command="true")


@pytest.mark.parametrize("options", [["-m", "lots"], ["-r", "/no/such/share"], ["--apply", "always"]])
def test_a_bad_value_gets_lockruns_own_message(options):
    expected = run(LOCKRUN, "box", "create", "dev", *options).stderr
    for name in ([], ["--name", "dev"]):
        ended = run(SERVER, *name, *options)
        assert (ended.returncode, ended.stdout, ended.stderr, boxes()) == (125, "", expected, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bogus"], "lockrun-mcp: unknown flag: --bogus (see lockrun-mcp --help)"),
        (["-v", "a:b"], "Docker's flag"),
        (["dev"], "--name names a box"),
        (["--name="], "--name is empty"),
        (["--allow-apply"], "needs a --cow directory"),
    ],
)
def test_a_bad_command_line(options, message):
    ended = run(SERVER, *options)
    assert (ended.returncode, boxes()) == (125, []) and message in ended.stderr


def test_help_version_and_explain():
    assert all(option in run(SERVER, "--help").stdout for option in ("--allow-apply", "--allow-host", "--ttl"))
    assert run(SERVER, "--version").stdout.split()[1:3] == lockrun("--version").split()[1:3]
    assert 'memory = "64M"' in run(SERVER, "-m", "64M", "--explain").stdout


def test_lockrun_is_found_beside_the_real_file_or_else_on_path(tmp_path):
    def explain(server, path):
        return run(server, "--explain", env={"LOCKRUN_HOME": os.environ["LOCKRUN_HOME"], "PATH": str(path)})

    (tmp_path / "link").symlink_to(SERVER)
    assert explain(tmp_path / "link", tmp_path).returncode == 0
    copy = shutil.copy(SERVER, tmp_path)
    assert explain(copy, SERVER.parent).returncode == 0
    assert "lockrun is unavailable" in explain(copy, tmp_path).stderr
