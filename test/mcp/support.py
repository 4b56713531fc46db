"""What the tests share. mcp_test.go sets LOCKRUN_MCP and LOCKRUN_HOME."""

import json
import os
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

SERVER = Path(os.environ["LOCKRUN_MCP"])
LOCKRUN = SERVER.with_name("lockrun")


def lockrun(*args):
    return subprocess.run([LOCKRUN, *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def boxes():
    return json.loads(lockrun("box", "ls", "--json"))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def text_of(result):
    return "".join(block.text for block in result.content if block.type == "text")


class Tools:
    def __init__(self, session, instructions):
        self.session, self.instructions = session, instructions

    async def names(self):
        return {tool.name for tool in (await self.session.list_tools()).tools}

    async def ok(self, name, **arguments):
        result = await self.session.call_tool(name, arguments)
        assert not result.isError, text_of(result)
        return text_of(result)

    async def fails(self, name, **arguments):
        result = await self.session.call_tool(name, arguments)
        assert result.isError, text_of(result)
        return text_of(result)


@asynccontextmanager
async def connect(*options, **env):
    """Starts a server that must find lockrun by itself."""
    env = {"LOCKRUN_HOME": os.environ["LOCKRUN_HOME"], "PATH": "/usr/bin:/bin", **env}
    server = StdioServerParameters(command=str(SERVER), args=[*map(str, options)], env=env)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        yield Tools(session, (await session.initialize()).instructions)
