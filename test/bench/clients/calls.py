"""Times the Python client's calls to the box that the first argument names, and prints their nanoseconds as JSON."""

import json
import subprocess
import sys
import time
from collections.abc import Callable

import lockrun

box, runs, warmup = lockrun.Box(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
box.write("small", bytes(1024))


def bare() -> None:
    subprocess.run(["true"], check=True)


def read() -> None:
    box.read("small")


def execute() -> None:
    box.exec(["true"], check=True)


def nanoseconds(call: Callable[[], None]) -> int:
    start = time.perf_counter_ns()
    call()
    return time.perf_counter_ns() - start


def compare(call: Callable[[], None], before: Callable[[], None] = lambda: None) -> dict[str, list[int]]:
    """Takes turns with the bare process, so that drift falls on both alike."""
    samples: dict[str, list[int]] = {"call": [], "bare": []}
    for _ in range(warmup + runs):
        before()
        samples["bare"].append(nanoseconds(bare))
        samples["call"].append(nanoseconds(call))
    return {name: times[warmup:] for name, times in samples.items()}


print(json.dumps({"read": compare(read), "first-read": compare(read, before=execute), "exec": compare(execute)}))
