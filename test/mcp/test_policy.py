"""The operator's options fix the policy, and a refusal tells the model why."""

import http.server
import threading

import pytest
from mcp import McpError
from support import boxes, connect, lockrun

pytestmark = pytest.mark.anyio


@pytest.fixture
def port():
    """The port of a web server on the host's loopback."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nserved")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


async def test_a_path_is_refused_with_the_reason_unless_it_is_shared(tmp_path):
    note = tmp_path / "note"
    note.write_text("on the host")
    async with connect() as tools:
        assert f"allow it with -r {note}" in await tools.fails("run_command", command=f"cat {note}")
        assert f"allow it with -r {note}" in await tools.fails("run_code", code=f"open('{note}')")
        assert "other files are not available" in await tools.fails("read_file", path=str(note))
        assert "operator" not in await tools.fails("read_file", path="absent")
    async with connect("--why=false") as tools:
        assert "allow it" not in await tools.fails("run_command", command=f"cat {note}")
    async with connect("-r", tmp_path) as tools:
        assert f"Shared read-only: {tmp_path}" in tools.instructions
        assert await tools.ok("read_file", path=str(note)) == "on the host"
        assert f"Shared read-only: {tmp_path}" in await tools.fails("write_file", path=str(note), content="")
        assert "denied writing" in await tools.fails("run_command", command=f"echo >{note}")
    async with connect("-w", tmp_path) as tools:
        await tools.ok("edit_file", path=str(note), old_text="on", new_text="to")
        assert f"diff and rollback leave it out: {tmp_path}" in await tools.ok("diff")
    assert note.read_text() == "to the host"


async def test_a_host_is_refused_with_the_reason_unless_it_is_allowed(port):
    fetch = f"curl -sS http://127.0.0.1:{port}"
    async with connect() as tools:
        assert "There is no network" in tools.instructions
        assert f"--allow-host 127.0.0.1:{port}" in await tools.fails("run_command", command=fetch)
    async with connect("--allow-host", f"127.0.0.1:{port}") as tools:
        assert f"Allowed: 127.0.0.1:{port}" in tools.instructions
        assert await tools.ok("run_command", command=fetch) == "served"


async def test_limits_hold_and_say_so():
    async with connect("-m", "64M") as tools:
        assert "out of memory under a limit of 64M" in await tools.fails("run_command", command="head -c 300M /dev/zero | tail")
        assert "variables are gone" in await tools.fails("run_code", code="import time; b = b'x' * (300 << 20); time.sleep(60)")
        assert "larger timeout" in await tools.fails("run_command", command="sleep 600", timeout=1e-12)
        assert "above zero" in await tools.fails("run_command", command="true", timeout=-1)

        lockrun("box", "update", boxes()[0]["name"], "-t", "0.1")
        for timeout in (0, 600, 1e300):
            assert "no timeout above 100ms" in await tools.fails("run_command", command="sleep 600", timeout=timeout)
        assert "no timeout above 100ms" in await tools.fails("run_code", code="while True: pass", timeout=600)
        await tools.ok("start_job", command="sleep 600")
        assert "(timeout)" in await tools.ok("job_output", job="1", wait=60)


async def test_no_argument_passes_for_an_option():
    async with connect(TOKEN="the server's own") as tools:
        assert "not found" in await tools.fails("run_command", command="--env=TOKEN")
        assert await tools.ok("run_command", command="echo ${TOKEN-unset}") == "unset\n"
        for extra in ({"user": "root"}, {"env": ["TOKEN"]}):
            assert "additional properties" in await tools.fails("run_command", command="true", **extra)
        await tools.ok("write_file", path="--user=root", content="a name")
        assert await tools.ok("read_file", path="--user=root") == "a name"
        assert '"--follow"' in await tools.fails("job_output", job="--follow")
        assert "--delete" in await tools.fails("snapshot", tag="--delete")
    async with connect("-e", "TOKEN", TOKEN="the server's own") as tools:
        assert await tools.ok("run_command", command="echo $TOKEN") == "the server's own\n"


async def test_changes_reach_the_host_only_if_the_operator_allows_it(tmp_path):
    async with connect("--cow", tmp_path, "-C", tmp_path) as tools:
        await tools.ok("write_file", path="a", content="")
        assert "apply" not in await tools.names()
        with pytest.raises(McpError, match="unknown tool"):
            await tools.session.call_tool("apply", {})
    assert list(tmp_path.iterdir()) == []

    async with connect("--cow", tmp_path, "-C", tmp_path, "--allow-apply") as tools:
        await tools.ok("run_command", command="echo box | tee a b")
        assert "empty" in await tools.fails("apply", only=[])
        assert await tools.ok("apply", only=[f"{tmp_path}/a"]) == f"A {tmp_path}/a\n"
        assert [path.name for path in tmp_path.iterdir()] == ["a"]
        (tmp_path / "b").write_text("host")
        assert "conflict" in await tools.fails("apply")
        assert (tmp_path / "b").read_text() == "host"


async def test_no_tool_works_while_the_operator_has_paused_the_box(tmp_path):
    async with connect("--cow", tmp_path, "-C", tmp_path, "--allow-apply", "--name", "dev") as tools:
        await tools.ok("write_file", path="a", content="")
        lockrun("box", "pause", "dev")
        for name in ("apply", "rollback", "snapshot"):
            assert "paused" in await tools.fails(name)
        assert list(tmp_path.iterdir()) == []
        lockrun("box", "resume", "dev")
        assert await tools.ok("apply") == f"A {tmp_path}/a\n"
