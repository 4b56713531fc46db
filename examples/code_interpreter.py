"""A tool that runs a model's Python, with libraries from one index and then no network.

Usage: code_interpreter.py INDEX_URL [LIBRARY...] < program.py

For CrewAI, wrap it with crewai.tools.tool:

    with python_tool(index_url, ["pandas"]) as run_python:
        analyst = Agent(role=..., goal=..., backstory=..., tools=[tool("Run Python")(run_python)])
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

import lockrun

LIBRARIES = "/workspace/.libraries"


@contextmanager
def python_tool(
    index_url: str, libraries: Sequence[str] = (), download_hosts: Sequence[str] = (), timeout: float = 30
) -> Iterator[Callable[[str], str]]:
    """`download_hosts` are where the index keeps its files, if not on its own host."""
    index = urlsplit(index_url)
    index_host = f"{index.hostname}:{index.port or (443 if index.scheme == 'https' else 80)}"
    with lockrun.Box.create(
        allow_host=[index_host, *download_hosts],
        env={"PYTHONPATH": LIBRARIES},
        memory="512M",
        max_output="64k",
        ttl="1d",  # in case this process is killed
    ) as box:
        if libraries:
            pip = ["python3", "-m", "pip", "install", "--index-url", index_url, "--target", LIBRARIES]
            box.exec([*pip, "--", *libraries], timeout="5m", check=True)
        box.allow()  # no hosts

        def run_python(code: str) -> str:
            """Runs Python, and returns its output and its last expression. Variables carry over between calls."""
            cell = box.code(code, timeout=timeout)
            shown = [result.get("text/plain", "") for result in cell.results]
            traceback = cell.error.traceback if cell.error else ""
            return "\n".join(part.rstrip("\n") for part in [cell.output, *shown, traceback, *cell.messages] if part)

        yield run_python


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with python_tool(sys.argv[1], sys.argv[2:]) as run:
        print(run(sys.stdin.read()))
