"""A code interpreter, in the shape of CrewAI's CodeInterpreterTool.

Usage: code_interpreter.py INDEX_URL [LIBRARY...] < program.py
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import lockrun

LIBRARIES = ".libraries"


@dataclass
class CodeInterpreter:
    """Runs each program in a box of its own, with the host's python3 or an image's."""

    index_url: str
    download_hosts: Sequence[str] = ()  # where the index keeps its files, if not on its own host
    image: str | None = None
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    memory: str = "512M"
    pids: int = 64
    timeout: float = 30
    install_timeout: float = 300

    def run(self, code: str, libraries_used: Sequence[str] = ()) -> str:
        """Returns what the model should see: the program's output, or what went wrong."""
        with lockrun.Box.create(
            image=self.image,
            read=self.read,
            write=self.write,
            memory=self.memory,
            pids=self.pids,
            max_output="64k",
            allow_host=[self._index_host(), *self.download_hosts] if libraries_used else [],
            ttl=self.install_timeout + self.timeout + 60,  # in case this process is killed
        ) as box:
            if libraries_used:
                pip = ["python3", "-m", "pip", "install", "--quiet", "--no-cache-dir", "--disable-pip-version-check"]
                places = ["--index-url", self.index_url, "--target", LIBRARIES]
                installed = box.exec([*pip, *places, "--", *libraries_used], timeout=self.install_timeout)
                if installed.returncode != 0:
                    return f"The libraries could not be installed:\n{installed.output}"
                box.allow()  # no hosts: the program has no network
            box.write("main.py", code)
            ran = box.exec(["python3", "-u", "main.py"], env={"PYTHONPATH": LIBRARIES}, timeout=self.timeout)
        if ran.returncode != 0:
            return f"The program failed ({ran.reason}, status {ran.returncode}):\n{ran.output}"
        return ran.output

    def _index_host(self) -> str:
        url = urlsplit(self.index_url)
        host = url.netloc.rpartition("@")[2]
        return host if url.port else f"{host}:{443 if url.scheme == 'https' else 80}"


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(CodeInterpreter(sys.argv[1]).run(sys.stdin.read(), sys.argv[2:]), end="")
